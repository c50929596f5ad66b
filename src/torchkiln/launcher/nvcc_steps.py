"""Prints `nvcc --dryrun` for sccache, which runs the steps that it lists and keys its cache on them."""

import os
import re
import subprocess
import sys

from torchkiln.launcher.architectures import with_shared_front_end

result = subprocess.run([os.environ["TORCHKILN_NVCC"], *sys.argv[1:]], stderr=subprocess.PIPE)
folder = re.escape(os.path.realpath(os.environ["TORCHKILN_BUILD_DIR"]))
for step in os.fsdecode(result.stderr).splitlines(keepends=True):
    # With the source's full path in its steps, no other folder or machine would find the device code.
    step = re.sub(rf'(--orig_src_(?:file|path)_name "){folder}/', r"\1./", step)
    sys.stderr.buffer.write(os.fsencode(with_shared_front_end(step, os.environ["TORCHKILN_SHARING"].split())))
sys.exit(result.returncode)
