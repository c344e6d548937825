// Mojo, in the spelling of 2025 and in today's. Types are expressions, as they are to the compiler.
// What cannot change a kernel's values (effects, capture lists, the inside of a function type) is an opaque group.

const PREC = {
  walrus: 1, function: 2, conditional: 3, or: 4, and: 5, not: 6, compare: 7, bit_or: 8, bit_xor: 9, bit_and: 10,
  shift: 11, sum: 12, product: 13, unary: 14, power: 15, postfix: 16,
};

const list = (item) => seq(item, repeat(seq(',', item)), optional(','));
const enclosed = (open, item, close) => seq(open, optional(list(item)), close);
const optionalField = (mark, name, rule) => optional(seq(mark, field(name, rule)));

module.exports = grammar({
  name: 'mojo',
  externals: ($) => [$._newline, $._indent, $._dedent, $._transfer, $._recovering],
  extras: ($) => [/\s/, /\\\r?\n/, $.comment],
  word: ($) => $._word,

  rules: {
    module: ($) => repeat($._statement),

    _statement: ($) => choice(
      $._line, $.decorated, $.function, $.struct, $.if, $.for, $.while, $.with, $.try, $.comptime,
    ),
    _line: ($) => seq($._simple, repeat(seq(';', $._simple)), optional(';'), $._newline),
    _simple: ($) => choice(
      $.import, $.import_from, $.alias, $.declaration, $.assignment, $.update, $.assert, $.return, $.raise,
      $.break, $.continue, $.pass, $.expression_statement,
    ),
    block: ($) => choice($._line, seq($._indent, repeat1($._statement), $._dedent)),
    _body: ($) => seq(':', field('body', $.block)),

    import: ($) => seq('import', list($.imported)),
    import_from: ($) => seq(
      'from', field('module', $.path), 'import', choice($.wildcard, list($.imported), enclosed('(', $.imported, ')')),
    ),
    imported: ($) => seq(field('name', $.path), optionalField('as', 'alias', $.identifier)),
    path: ($) => choice(repeat1('.'), seq(repeat('.'), $.identifier, repeat(seq('.', $.identifier)))),
    wildcard: () => '*',

    alias: ($) => seq(
      choice('alias', 'comptime'), field('target', $._alias_target), optional(field('parameters', $.parameters)),
      optionalField(':', 'type', $._expression), repeat($.where), optionalField('=', 'value', $._expressions),
    ),
    declaration: ($) => seq(
      field('kind', choice('var', 'ref')), field('target', $._patterns),
      optionalField(':', 'type', $._expression), optionalField('=', 'value', $._assigned),
    ),
    assignment: ($) => seq(
      field('target', $._expressions),
      choice(
        seq(':', field('type', $._expression), optionalField('=', 'value', $._assigned)),
        seq('=', field('value', $._assigned)),
      ),
    ),
    _assigned: ($) => choice($._expressions, $.assignment),
    update: ($) => seq(
      field('target', $._expression), field('operator', $.update_operator), field('value', $._expression),
    ),
    update_operator: () => /(\+|-|\*\*?|\/\/?|%|@|&|\||\^|<<|>>)=/,
    assert: ($) => seq(
      choice(field('comptime', '__comptime_assert'), seq(optional(field('comptime', 'comptime')), 'assert')),
      field('condition', $._expression), optionalField(',', 'message', $._expression),
    ),
    return: ($) => seq('return', optional(field('value', $._expressions))),
    raise: ($) => seq('raise', optional(field('value', $._expression))),
    break: () => 'break',
    continue: () => 'continue',
    pass: () => 'pass',
    expression_statement: ($) => $._expressions,

    _patterns: ($) => choice($._pattern, alias($._bare_patterns, $.tuple)),
    _alias_target: ($) => choice($.identifier, alias($._names, $.tuple)),
    _names: ($) => seq($.identifier, ',', list($.identifier)),
    _bare_patterns: ($) => seq($._pattern, ',', optional(list(seq(optional(choice('var', 'ref')), $._pattern)))),
    _pattern: ($) => choice($.identifier, alias($._enclosed_patterns, $.tuple)),
    _enclosed_patterns: ($) => seq('(', list($._pattern), ')'),

    decorated: ($) => seq($.decorator, field('body', $._statement)),
    decorator: ($) => seq('@', $._expression, $._newline),
    comptime: ($) => seq('comptime', field('body', choice($.if, $.for))),

    function: ($) => seq(
      optional('async'), choice('def', 'fn'), field('name', $.identifier),
      optional(field('parameters', $.parameters)), $._signature, repeat($.where), $._body,
    ),
    _signature: ($) => seq(
      field('arguments', $.arguments), repeat($.effect), optionalField('->', 'result', $._result),
    ),
    _result: ($) => choice($._expression, $.reference),
    reference: ($) => prec.right(PREC.function, seq('ref', optional($._origin), $._expression)),
    _origin: ($) => prec(1, seq('[', list($._expression), ']')),
    effect: ($) => choice($._word, '.', $.group),
    where: ($) => seq('where', $._expression),
    parameters: ($) => enclosed('[', choice($.formal, $.marker), ']'),
    arguments: ($) => enclosed('(', choice($.formal, $.marker), ')'),
    marker: () => choice('/', '//', '*'),
    formal: ($) => seq(
      optional(field('convention', $.convention)), optional(field('variadic', choice('*', '**'))),
      field('name', $.identifier), optionalField(':', 'type', choice($._expression, $.splat)), repeat($.where),
      optionalField('=', 'default', $._expression),
    ),
    convention: ($) => choice($._word, seq('ref', optional($._origin))),
    struct: ($) => seq(
      field('kind', choice('struct', 'trait', '__extension')), field('name', $.identifier),
      optional(field('parameters', $.parameters)), optional(seq('(', repeat($._grouped), ')')),
      repeat($.where), $._body,
    ),
    group: ($) => choice(...['()', '[]', '{}'].map(([open, close]) => seq(open, repeat($._grouped), close))),
    _grouped: ($) => choice(/[^\s()\[\]{}"'#]+/, $._string, $.group),

    if: ($) => seq('if', $._branch),
    elif: ($) => seq('elif', $._branch),
    _branch: ($) => seq(
      field('condition', $._expression), $._body, optional(field('otherwise', choice($.elif, $.else))),
    ),
    else: ($) => seq('else', $._body),
    for: ($) => seq(
      'for', optional(field('kind', choice('var', 'ref'))), field('target', $._patterns),
      'in', field('values', $._expression), $._body, optional(field('otherwise', $.else)),
    ),
    while: ($) => seq('while', field('condition', $._expression), $._body, optional(field('otherwise', $.else))),
    with: ($) => seq('with', list($.context), $._body),
    context: ($) => seq(field('value', $._expression), optionalField('as', 'target', $.identifier)),
    try: ($) => seq('try', $._body, repeat($.except), optional($.else), optional($.finally)),
    except: ($) => seq('except', optional($.identifier), $._body),
    finally: ($) => seq('finally', $._body),

    _expressions: ($) => choice($._expression, alias($._bare_tuple, $.tuple)),
    _bare_tuple: ($) => seq($._expression, ',', optional(list($._expression))),
    _expression: ($) => choice(
      $.identifier, $.integer, $.float, $.string, $.ellipsis, $.member, $.parenthesized, $.tuple, $.list, $.braces,
      $.attribute, $.call, $.subscript, $.transfer, $.unary, $.binary, $.comparison, $.not, $.logical,
      $.conditional, $.walrus, $.function_type, $.lambda, $.comptime_value,
    ),

    member: ($) => seq('.', field('name', $.identifier)),
    parenthesized: ($) => seq('(', $._expression, ')'),
    tuple: ($) => seq('(', optional($._bare_tuple), ')'),
    list: ($) => seq('[', optional(choice(list($._expression), seq($._expression, $.comprehension))), ']'),
    braces: ($) => seq('{', optional(choice(list($._item), seq($._item, $.comprehension))), '}'),
    // A conditional cannot be told from a filter until its `else`, so the clauses are kept as they come.
    comprehension: ($) => seq('for', repeat1($._grouped)),

    attribute: ($) => prec(PREC.postfix, seq(field('value', $._expression), '.', field('name', $.identifier))),
    call: ($) => prec(PREC.postfix, seq(field('value', $._expression), field('items', alias($._round, $.items)))),
    subscript: ($) => prec(PREC.postfix, seq(field('value', $._expression), field('items', $.items))),
    transfer: ($) => prec(PREC.postfix, seq(field('value', $._expression), $._transfer)),
    _round: ($) => enclosed('(', $._item, ')'),
    items: ($) => enclosed('[', $._item, ']'),
    _item: ($) => choice($._expression, $.keyword, $.slice, $.splat),
    keyword: ($) => seq(field('name', $.identifier), '=', field('value', choice($._expression, $.slice))),
    slice: ($) => seq(
      optional(field('start', $._expression)), ':', optional(field('stop', $._expression)),
      optional(seq(':', optional(field('step', $._expression)))),
    ),
    splat: ($) => seq(choice('*', '**'), field('value', $._expression)),

    unary: ($) => prec(PREC.unary, seq(field('operator', choice('-', '+', '~', 'await')), field('value', $._expression))),
    not: ($) => prec(PREC.not, seq('not', field('value', $._expression))),
    binary: ($) => choice(
      infix($, prec.right, PREC.power, '**'),
      infix($, prec.left, PREC.product, choice('*', alias(/\/\/?|%|@/, 'operator'))),
      infix($, prec.left, PREC.sum, choice('+', '-')),
      infix($, prec.left, PREC.shift, alias(/<<|>>/, 'operator')),
      infix($, prec.left, PREC.bit_and, '&'),
      infix($, prec.left, PREC.bit_xor, '^'),
      infix($, prec.left, PREC.bit_or, '|'),
    ),
    // `a < b < c` is a comparison whose left operand is a comparison, with no parentheses.
    comparison: ($) => infix($, prec.left, PREC.compare, $.comparator),
    comparator: () => choice(/[<>]=?|[=!]=/, 'in', seq('not', 'in'), prec.right(PREC.postfix, seq('is', optional('not')))),
    logical: ($) => choice(infix($, prec.left, PREC.and, 'and'), infix($, prec.left, PREC.or, 'or')),
    conditional: ($) => prec.right(PREC.conditional, seq(
      field('then', $._expression), 'if', field('condition', $._expression), 'else', field('otherwise', $._expression),
    )),
    walrus: ($) => prec.right(PREC.walrus, seq(field('target', $.identifier), ':=', field('value', $._expression))),
    comptime_value: ($) => prec(1, seq('comptime', '(', field('value', $._expression), ')')),
    function_type: ($) => prec.right(PREC.function, seq(
      choice('def', 'fn'), $.group,
      repeat(choice($.group, alias(/raises|capturing|escaping|unified|thin|register_passable|abi/, 'effect'))),
      optional(seq('->', $._result)),
    )),
    lambda: ($) => prec.right(PREC.function, seq(
      'lambda', optional(field('parameters', $.parameters)), optional($._signature), ':', field('value', $._expression),
    )),

    identifier: ($) => choice($._word, /`[^`\n]*`/),
    _word: () => /[A-Za-z_][A-Za-z0-9_]*/,
    integer: () => /0[xX][0-9a-fA-F_]+|0[oO][0-7_]+|0[bB][01_]+|[0-9][0-9_]*/,
    float: () => /([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][+-]?[0-9_]+)?|[0-9][0-9_]*[eE][+-]?[0-9_]+/,
    string: ($) => prec.right(repeat1($._string)),
    _string: () => token(seq(/[rRtT]{0,2}/, choice(
      /"([^"\\\n]|\\(.|\n))*"/, /'([^'\\\n]|\\(.|\n))*'/,
      /"""("{0,2}([^"\\]|\\(.|\n)))*"""/, /'''('{0,2}([^'\\]|\\(.|\n)))*'''/,
    ))),
    ellipsis: () => '...',
    comment: () => /#[^\n]*/,
  },
});

function infix($, associate, level, operator) {
  return associate(level, seq(field('left', $._expression), field('operator', operator), field('right', $._expression)));
}
