#!/usr/bin/env bash
# Runs each fuzz target in the module for FUZZTIME, or only those that match the first argument.
# FUZZPARALLEL sets the number of workers. Go saves a failing input under the package's testdata/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

log=$(mktemp)
trap 'rm -f "$log"' EXIT
ran=0 failed=0

# `go test -list` would link every package's tests just to name them.
files=$(go list -f '{{range .TestGoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{range .XTestGoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}' ./...)
while read -r file; do
  for target in $(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*testing\.F).*/\1/p' "$file"); do
    [[ $target =~ ${1:-.} ]] || continue
    ran=$((ran + 1)) verdict=ok
    # By default Go spends up to a minute shrinking each new input, and searches for none meanwhile.
    go test -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZTIME:-5m}" -fuzzminimizetime 20x \
      ${FUZZPARALLEL:+-parallel "$FUZZPARALLEL"} "$(dirname "$file")" >"$log" 2>&1 </dev/null || verdict=FAIL
    executions=$(sed -n 's/.* execs: \([0-9]*\).*/\1/p' "$log" | tail -n 1)
    [ "${executions:-0}" -gt 0 ] || verdict=FAIL
    printf '%-4s %-18s %10d executions\n' "$verdict" "$target" "${executions:-0}"
    if [ "$verdict" = FAIL ]; then
      failed=1
      grep -v '^fuzz: elapsed' "$log" >&2
    fi
  done
done <<<"$files"

if [ "$ran" -eq 0 ]; then
  echo "no fuzz target was found" >&2
  exit 1
fi
exit "$failed"
