#!/bin/sh
# keep_report.sh FOLDER NVCC ARGUMENTS...: compiles, and keeps nvcc's messages in FOLDER under the source's name.
folder=$1
shift
for argument; do
    case $argument in *.cu) report=$folder/$(basename "$argument").txt ;; esac
done
mkdir -p "$folder"
"$@" >"$report" 2>&1 && exit
cat "$report" >&2
exit 1
