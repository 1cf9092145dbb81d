"""The versions of what goalrl stores, and the way from each to the present one."""

import sys

from goalrl.stored.old_modules import OldModules

sys.meta_path.append(OldModules())  # Last, so that it is asked only for modules that do not exist.
