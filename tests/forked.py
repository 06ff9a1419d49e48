"""Runs the `strictness` command in a new process, forked from one that has imported the libraries already."""

import multiprocessing
import os
import sys
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryDirectory

from strictness.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["strictness.cli.runner", "transformers.modeling_utils", "nnsight", "peft"])


def _run_main(arguments, cwd, variables, output_paths):
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["strictness", *arguments]
    main()


def run_forked(arguments, cwd, variables):
    with TemporaryDirectory() as directory:
        paths = [Path(directory, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_run_main, args=(arguments, cwd, variables, paths))
        process.start()
        process.join()
        return CompletedProcess(arguments, process.exitcode, *(path.read_text(encoding="utf-8") for path in paths))
