#!/usr/bin/env bash
# Waits until instances, bindings or brokers are ready, and fails as soon as one has failed.
# The arguments are those of `kubectl get`. TIMEOUT is in seconds.
set -euo pipefail

condition() { printf '{.status.conditions[?(@.type=="%s")].%s}' "$1" "$2"; }
row='{.kind}/{.metadata.name}|{.metadata.deletionTimestamp}|{.metadata.generation}'
row+='|{.status.observedGeneration}|{.status.reconciledGeneration}'
row+="|$(condition Ready status)|$(condition Stalled status)$(condition Failed status)|$(condition Ready reason)"

found=$(kubectl get "$@" -o jsonpath='{.kind}')
if [[ $found == List ]]; then row="{range .items[*]}$row{'\n'}{end}"; fi

while true; do
  rows=$(kubectl get "$@" -o jsonpath="$row")
  if [[ -z $rows ]]; then echo "nothing matches" >&2; exit 1; fi
  pending=()
  while IFS='|' read -r name deleted generation observed reconciled ready failed reason; do
    if [[ -n $deleted || ${observed:-$generation} != "$generation" ]]; then
      pending+=("$name")
    elif [[ $ready == True && ${observed:-$reconciled} == "$generation" ]]; then
      continue
    elif [[ $failed == *True* ]]; then
      echo "$name has failed ($reason); kubectl describe has the broker's words" >&2
      exit 1
    else
      pending+=("$name")
    fi
  done <<<"$rows"
  if ((${#pending[@]} == 0)); then exit 0; fi
  if ((SECONDS >= ${TIMEOUT:-900})); then echo "still in progress: ${pending[*]}" >&2; exit 1; fi
  sleep 2
done
