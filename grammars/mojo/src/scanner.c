// The tokens that depend on layout: line ends, indentation, and the `^` that transfers a value.

#include <stdlib.h>
#include <string.h>

#include "tree_sitter/parser.h"

enum Token { NEWLINE, INDENT, DEDENT, TRANSFER, RECOVERING };
enum { MAX_DEPTH = 200, TAB_WIDTH = 8 };

// The columns of the open blocks. The file's own, 0, is not among them.
typedef struct {
  unsigned depth;
  uint32_t columns[MAX_DEPTH];
} Blocks;

void *tree_sitter_mojo_external_scanner_create(void) { return calloc(1, sizeof(Blocks)); }

void tree_sitter_mojo_external_scanner_destroy(void *blocks) { free(blocks); }

unsigned tree_sitter_mojo_external_scanner_serialize(void *state, char *bytes) {
  Blocks *blocks = state;
  memcpy(bytes, blocks->columns, blocks->depth * sizeof(uint32_t));
  return blocks->depth * sizeof(uint32_t);
}

void tree_sitter_mojo_external_scanner_deserialize(void *state, const char *bytes, unsigned length) {
  Blocks *blocks = state;
  blocks->depth = length / sizeof(uint32_t);
  if (length) memcpy(blocks->columns, bytes, length);
}

// Moves to the next token. Gives its column if it starts a line, else -1; the end of the file is in column 0.
static long next_column(TSLexer *lexer, bool skip) {
  long column = -1;
  while (!lexer->eof(lexer)) {
    int32_t c = lexer->lookahead;
    if (c == '#') {
      while (!lexer->eof(lexer) && lexer->lookahead != '\n') lexer->advance(lexer, skip);
      continue;
    }
    if (c == '\n') {
      column = 0;
    } else if (c != ' ' && c != '\t' && c != '\r' && c != '\f') {
      return column;
    } else if (column >= 0) {
      column += c == ' ' ? 1 : c == '\t' ? TAB_WIDTH - column % TAB_WIDTH : 0;
    }
    lexer->advance(lexer, skip);
  }
  return 0;
}

static bool at_word(TSLexer *lexer, const char *word) {
  for (; *word; word++, lexer->advance(lexer, false))
    if (lexer->lookahead != *word) return false;
  return lexer->lookahead == ' ' || lexer->lookahead == '\n' || lexer->lookahead == '(';
}

// A `^` transfers if no operand follows it; otherwise it is exclusive or.
static bool scan_transfer(TSLexer *lexer, bool may_end_line, long indent) {
  lexer->advance(lexer, false);
  lexer->mark_end(lexer);
  lexer->result_symbol = TRANSFER;
  long column = next_column(lexer, false);
  if (may_end_line && column >= 0 && column <= indent) return true;
  switch (lexer->lookahead) {
    case ')': case ']': case '}': case ',': case '.': case ':': case ';': return true;
    case 'i': return at_word(lexer, "if");
    case 'e': return at_word(lexer, "else");
    case 'f': return at_word(lexer, "for");
    case 'a': return at_word(lexer, "as");
    default: return false;
  }
}

// The layout tokens are empty, so each of several in a row sees the same line break.
bool tree_sitter_mojo_external_scanner_scan(void *state, TSLexer *lexer, const bool *valid) {
  Blocks *blocks = state;
  long indent = blocks->depth ? blocks->columns[blocks->depth - 1] : 0;
  lexer->mark_end(lexer);
  long column = next_column(lexer, true);
  if (column < 0) return valid[TRANSFER] && lexer->lookahead == '^' && scan_transfer(lexer, valid[NEWLINE], indent);

  if (column > indent) {  // a new block, or else the statement goes on
    if (!valid[INDENT] || valid[RECOVERING] || blocks->depth == MAX_DEPTH) return false;
    blocks->columns[blocks->depth++] = column;
    lexer->result_symbol = INDENT;
    return true;
  }
  long outer = blocks->depth > 1 ? blocks->columns[blocks->depth - 2] : 0;
  if (column < indent && valid[DEDENT] && column <= outer) {
    blocks->depth--;
    lexer->result_symbol = DEDENT;
    return true;
  }
  // No statement starts with a line end, so giving one here makes a column that matches no block an error.
  bool misplaced = column < indent && valid[DEDENT];
  lexer->result_symbol = NEWLINE;
  return !valid[RECOVERING] && (valid[NEWLINE] || misplaced);
}
