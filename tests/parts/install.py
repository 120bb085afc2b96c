"""Build the parts that are missing: `python -m tests.parts.install [NAME...]`."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from filelock import FileLock

from boardfit_core.errors import BoardfitError
from tests.parts.catalogue import HOME, PARTS


def install(part):
    with FileLock(HOME / f"{part.name}.lock"):
        if part.is_built:
            return True
        print(f"Installing {part.name} in {part.folder}", flush=True)
        started = time.monotonic()
        shutil.rmtree(part.folder, ignore_errors=True)
        part.folder.mkdir()
        try:
            part.build(part.folder, *part.packages)
        except (subprocess.CalledProcessError, OSError, RuntimeError, BoardfitError) as error:
            print(f"{part.name} failed: {error}\n{getattr(error, 'stderr', None) or ''}", file=sys.stderr)
            return False
        (part.folder / ".built").write_text(part.stamp)
        print(f"Installed {part.name} in {time.monotonic() - started:.0f} s", flush=True)
        return True


if __name__ == "__main__":
    HOME.mkdir(parents=True, exist_ok=True)
    by_name = {part.name: part for part in PARTS}
    with ThreadPoolExecutor(3) as pool:
        built = list(pool.map(install, [by_name[name] for name in sys.argv[1:] or by_name]))
    sys.exit(0 if all(built) else 1)
