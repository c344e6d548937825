"""The command `check` as a linter: findings by source line, baselines and SARIF."""
