//! The files that Python imports in place of its own modules, from a folder that comes first on its path.

use std::path::Path;

/// Of the standard library, and those that pre-commit imports. Any name that starts with `_` counts too.
const NAMES: &str = "abc argparse array ast asyncio base64 binascii bisect bz2 calendar cmath codecs collections \
    concurrent configparser contextlib contextvars copy copyreg csv ctypes dataclasses datetime decimal difflib dis \
    email encodings enum fcntl filecmp fileinput fnmatch fractions functools getopt getpass gettext glob graphlib grp \
    gzip hashlib heapq hmac html http importlib inspect ipaddress json keyword linecache locale logging lzma math \
    mimetypes mmap msvcrt multiprocessing nt ntpath numbers opcode operator optparse org pathlib pickle pkgutil platform \
    pprint pty queue quopri random re reprlib resource runpy secrets select selectors shlex shutil signal socket sqlite3 \
    ssl statistics string struct subprocess sysconfig tarfile tempfile termios textwrap threading token tokenize tomllib \
    traceback tty types typing unicodedata urllib uuid warnings weakref winreg xml zipfile zlib zoneinfo \
    annotationlib compression pre_commit cfgv identify nodeenv virtualenv yaml ukkonen typing_extensions";

/// For a folded path from such a folder.
pub fn shadows_module(path: &Path) -> bool {
    let (first, rest) =
        path.to_str().map_or(("", None), |it| it.split_once('/').map_or((it, None), |(a, b)| (a, Some(b))));
    let is_code = |name: &str| [".py", ".pyc", ".so"].iter().any(|end| name.ends_with(end));
    let name = match rest {
        None if is_code(first) => first.split('.').next().unwrap_or(first),
        Some(inner) if inner.starts_with("__init__.") && is_code(inner) => first,
        _ => return false,
    };
    (name.starts_with('_') && !name.ends_with("__")) || NAMES.split(' ').any(|known| known == name)
}
