//! The table of tools: where each keeps its programs, downloads and settings, and what the jail gets of them.
//! What is not named here stays outside, since the folders around these hold tokens.

use super::formats::Format::{self, Ini, Json, Netrc, Script, Toml, Versions, Xml, Yaml};
use super::places::named;
use Use::{Cache, Hidden, Index, Installs, Lent, Log, Programs, Settings, Shown};

pub struct Tool {
    pub name: &'static str,
    /// With one of these on PATH, the jail keeps the tool's folders even before the host has them.
    pub programs: &'static [&'static str],
    /// The variables that come along, in any case and without their secrets. A final `*` is any ending.
    pub variables: &'static [&'static str],
    /// The starts of the keys whose names the user makes up. No name there tells whether a value is secret.
    pub free_keys: &'static [&'static str],
    /// The starts of keys among those that are the tool's own after all.
    pub own_keys: &'static [&'static str],
    /// Another tool whose settings it reads too.
    pub also_reads: &'static str,
    /// It writes the login of an address into its caches. Any tool writes down a token in an address's path.
    pub caches_logins: bool,
    /// Variables that the jail gets unless the user has set them.
    pub defaults: &'static [(&'static str, &'static str)],
    /// Settings that it also looks for in each folder above the project.
    pub above: &'static [(&'static str, Format)],
    pub folders: &'static [Folder],
}

pub struct Folder {
    /// Where it is: the first of these that is set. `$NAME` is a variable, or else one of the tool's settings.
    /// `@NAME` is the installation of that program on PATH.
    pub at: &'static [&'static str],
    /// The jail has a folder of its own there, which is kept for the project. The parts appear in it.
    pub is_kept: bool,
    /// Paths below it, in which a name may end in `*`.
    pub parts: &'static [(&'static str, Use)],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Read-only.
    Shown,
    /// Writable, but the changes end with the jail: they would not fit an installation that the host has upgraded.
    Lent,
    /// Writable, and the changes are kept for the project.
    Cache,
    /// Lies in a cache, and has files that the tool rewrites. Where the host's is newer than an earlier jail's, it wins.
    Index,
    /// Each name in it is one installed thing. The jail's new ones are kept, and its changes to the host's are not.
    /// Where nothing can be lent, it is still shown.
    Installs,
    /// Where the tool installs programs. It is a cache that is on PATH.
    Programs,
    /// Comes in without its secrets.
    Settings(Format),
    /// Lists the addresses that the folder's caches came from. If one has a secret, so do they, and they are not lent.
    Log,
    /// Lies in another part, and may hold a secret.
    Hidden,
}

impl Tool {
    /// Whether it goes by the settings of the tool with this name.
    pub fn reads(&self, name: &str) -> bool {
        self.name == name || self.also_reads == name
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start)),
            None => name == *pattern,
        })
    }

    /// Whether this variable or setting moves one of its folders.
    pub fn is_moved_by(&self, name: &str) -> bool {
        let places = self.folders.iter().flat_map(|folder| folder.at);
        places.filter_map(|place| named(place)).any(|(moving, _)| moving.eq_ignore_ascii_case(name))
    }
}

impl Folder {
    pub fn has(&self, wanted: Use) -> bool {
        self.parts.iter().any(|(_, how)| *how == wanted)
    }
}

const TOOL: Tool = Tool {
    name: "",
    programs: &[],
    variables: &[],
    free_keys: &[],
    own_keys: &[],
    also_reads: "",
    caches_logins: false,
    defaults: &[],
    above: &[],
    folders: &[],
};

const fn at(at: &'static [&'static str], parts: &'static [(&'static str, Use)]) -> Folder {
    Folder { at, is_kept: false, parts }
}

const fn kept(at: &'static [&'static str], parts: &'static [(&'static str, Use)]) -> Folder {
    Folder { at, is_kept: true, parts }
}

const fn cache(places: &'static [&'static str]) -> Folder {
    at(places, &[("", Cache)])
}

/// Where the variables of the XDG base directories lead when they are not set.
pub const XDG: [(&str, &str); 3] =
    [("XDG_CACHE_HOME", ".cache"), ("XDG_CONFIG_HOME", ".config"), ("XDG_DATA_HOME", ".local/share")];

/// They change how programs start, and would stop all of them if they named a file that the jail lacks.
#[rustfmt::skip]
pub const NOT_PASSED: [&str; 11] = [
    "NODE_OPTIONS", "NODE_PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH", "PYTHONHOME", "CLASSPATH",
    "JDK_JAVA_OPTIONS", "RUBYOPT", "RUBYLIB", "PERL5LIB",
];

const SHIMMED: &[(&str, Use)] = &[
    ("versions", Lent),
    ("shims", Lent),
    ("version", Shown),
    ("bin", Shown),
    ("libexec", Shown),
    ("plugins", Shown),
    ("pyenv.d", Shown),
    ("rbenv.d", Shown),
    ("versions/*/pip.conf", Hidden),
];

#[rustfmt::skip]
pub const TOOLS: &[Tool] = &[
    Tool {
        name: "any tool",
        programs: &["sh"],
        variables: &["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_BIN_HOME"],
        folders: &[
            kept(&["~/.local"], &[("bin", Programs), ("lib/lib*", Shown), ("lib/node_modules", Installs)]),
            at(&["$XDG_BIN_HOME", "$XDG_DATA_HOME/../bin"], &[("", Programs)]),
            at(&["~/bin"], &[("", Programs)]),
            kept(&["$XDG_CACHE_HOME"], &[]),
            kept(&["$XDG_DATA_HOME"], &[]),
            #[cfg(target_os = "macos")]
            kept(&["~/Library/Caches"], &[]),
        ],
        ..TOOL
    },
    Tool {
        name: "cc",
        variables: &["CC", "CXX", "AR", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "PKG_CONFIG_PATH", "CPATH", "LIBRARY_PATH", "CMAKE_*"],
        folders: &[at(&["$XDG_CACHE_HOME/ccache"], &[("", Cache), ("ccache.conf", Hidden)]), cache(&["$XDG_CACHE_HOME/sccache"])],
        ..TOOL
    },
    Tool {
        name: "cargo",
        programs: &["cargo"],
        variables: &["CARGO_*", "RUSTC*", "RUSTFLAGS", "RUSTDOCFLAGS"],
        free_keys: &["env."],
        above: &[(".cargo/config.toml", Toml), (".cargo/config", Toml)],
        folders: &[
            kept(&["$CARGO_HOME", "~/.cargo"], &[
                ("config.toml", Settings(Toml)), ("config", Settings(Toml)),
                ("credentials.toml", Settings(Toml)), ("credentials", Settings(Toml)),
                ("registry", Cache), ("registry/index", Index), ("git", Cache), ("bin", Programs),
            ]),
            cache(&["$CARGO_TARGET_DIR", "$CARGO_BUILD_TARGET_DIR", "$build.target-dir"]),
        ],
        ..TOOL
    },
    Tool {
        name: "npm",
        programs: &["node"],
        variables: &["NPM_CONFIG_*", "COREPACK_*"],
        folders: &[
            at(&["$NPM_CONFIG_USERCONFIG", "~/.npmrc"], &[("", Settings(Ini))]),
            at(&["/etc/npmrc"], &[("", Settings(Ini))]),
            // Its index has each address as it was typed, with any login. A lock file finds the content without it.
            kept(&["$NPM_CONFIG_CACHE", "$cache", "~/.npm"], &[("_cacache/content-v2", Cache), ("_npx", Cache)]),
            kept(&["$NPM_CONFIG_PREFIX", "$prefix"], &[("lib/node_modules", Installs), ("bin", Programs)]),
            cache(&["$COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack"]),
            cache(&["$XDG_CACHE_HOME/node-gyp"]),
        ],
        ..TOOL
    },
    Tool {
        name: "pnpm",
        also_reads: "npm",
        variables: &["PNPM_*"],
        folders: &[
            at(&["$XDG_CONFIG_HOME/pnpm"], PNPM_SETTINGS),
            at(&["~/Library/Preferences/pnpm"], PNPM_SETTINGS),
            at(&["$PNPM_HOME", "$XDG_DATA_HOME/pnpm"], &[("", Cache), ("", Programs), ("bin", Programs)]),
            at(PNPM_STORE, &[("", Cache), ("v*/index.db", Index)]),
            at(&["$XDG_CACHE_HOME/pnpm"], &[("", Cache), ("lockfile-*", Index), ("metadata*", Index), ("v*", Index)]),
        ],
        ..TOOL
    },
    Tool {
        name: "yarn",
        also_reads: "npm",
        programs: &["yarn"],
        variables: &["YARN_*"],
        above: &[(".yarnrc", Ini), (".yarnrc.yml", Yaml)],
        folders: &[
            at(&["~"], &[(".yarnrc", Settings(Ini)), (".yarnrc.yml", Settings(Yaml))]),
            kept(&["~/.yarn"], &[("berry", Cache), ("releases", Shown), ("bin", Programs)]),
            cache(YARN_CACHE),
            cache(&["$YARN_GLOBAL_FOLDER", "$globalFolder", "$XDG_DATA_HOME/yarn/berry"]),
            kept(&["$XDG_CONFIG_HOME/yarn"], &[("global", Cache), ("global/.npmrc", Hidden), ("global/.yarnrc", Hidden)]),
        ],
        ..TOOL
    },
    Tool {
        name: "bun",
        also_reads: "npm",
        programs: &["bun"],
        variables: &["BUN_INSTALL*", "BUN_CONFIG_*"],
        folders: &[
            at(&["~"], &[(".bunfig.toml", Settings(Toml))]),
            at(&["$XDG_CONFIG_HOME"], &[(".bunfig.toml", Settings(Toml))]),
            kept(&["$BUN_INSTALL", "~/.bun"], &[("install", Cache), ("bin", Programs)]),
            cache(&["$BUN_INSTALL_CACHE_DIR", "$install.cache.dir"]),
        ],
        ..TOOL
    },
    Tool {
        name: "pip",
        variables: &["PIP_*", "PYTHONUSERBASE", "PYTHONPATH", "VIRTUAL_ENV"],
        folders: &[
            at(&["/etc/pip.conf"], &[("", Settings(Ini))]),
            at(&["~"], &[(".pip/pip.conf", Settings(Ini)), ("Library/Application Support/pip/pip.conf", Settings(Ini))]),
            at(&["$XDG_CONFIG_HOME"], &[("pip/pip.conf", Settings(Ini))]),
            at(&["$PIP_CONFIG_FILE"], &[("", Settings(Ini))]),
            cache(&["$PIP_CACHE_DIR", "$global.cache-dir", "$XDG_CACHE_HOME/pip"]),
            at(&["$PYTHONUSERBASE", "~/.local"], &[("lib/python*", Cache), ("lib/python*", Shown)]),
        ],
        ..TOOL
    },
    Tool {
        name: "uv",
        variables: &["UV_*"],
        // A hard link cannot lead from a lent folder to the project, and uv would warn of that each time.
        defaults: &[("UV_LINK_MODE", "copy")],
        folders: &[
            at(&["$UV_CONFIG_FILE", "$XDG_CONFIG_HOME/uv/uv.toml"], &[("", Settings(Toml))]),
            at(&["$XDG_CONFIG_HOME/uv"], &[(".python-version", Shown)]),
            at(&["$UV_CACHE_DIR", "$cache-dir", "$XDG_CACHE_HOME/uv"], &[("", Cache), ("simple-*", Index)]),
            at(&["$UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python"], &[("", Installs)]),
            kept(&["$UV_TOOL_DIR", "$XDG_DATA_HOME/uv/tools"], &[("", Installs), ("*/uv-receipt.toml", Settings(Toml))]),
            at(&["$UV_TOOL_BIN_DIR"], &[("", Programs)]),
        ],
        ..TOOL
    },
    Tool {
        name: "pipx",
        also_reads: "pip",
        variables: &["PIPX_*"],
        folders: &[
            kept(&["$PIPX_HOME", "$XDG_DATA_HOME/pipx"], PIPX),
            at(&["~/.local/pipx"], PIPX),
            cache(&["$XDG_CACHE_HOME/pipx"]),
            at(&["$PIPX_BIN_DIR"], &[("", Programs)]),
        ],
        ..TOOL
    },
    Tool {
        name: "poetry",
        variables: &["POETRY_*"],
        folders: &[
            at(&["$POETRY_CONFIG_DIR", "$XDG_CONFIG_HOME/pypoetry"], POETRY_SETTINGS),
            at(&["~/Library/Application Support/pypoetry"], POETRY_SETTINGS),
            cache(&["$POETRY_CACHE_DIR", "$cache-dir", "$XDG_CACHE_HOME/pypoetry"]),
            cache(&["$POETRY_VIRTUALENVS_PATH", "$virtualenvs.path"]),
        ],
        ..TOOL
    },
    Tool {
        name: "conda",
        caches_logins: true,
        programs: &["conda", "mamba", "micromamba"],
        variables: &["CONDA*", "MAMBA*"],
        folders: &[
            at(&["~"], &[(".condarc", Settings(Yaml)), (".mambarc", Settings(Yaml))]),
            at(&["$XDG_CONFIG_HOME/conda"], &[(".condarc", Settings(Yaml)), ("condarc", Settings(Yaml))]),
            at(&["@conda"], &[(".condarc", Settings(Yaml))]),
            at(&["$CONDARC"], &[("", Settings(Yaml))]),
            kept(&["~/.conda"], CONDA),
            kept(&["$MAMBA_ROOT_PREFIX", "~/micromamba"], CONDA),
            at(&["$XDG_DATA_HOME/mamba"], CONDA),
            at(&["$CONDA_PKGS_DIRS", "$pkgs_dirs"], &[("", Cache), ("urls.txt", Log)]),
        ],
        ..TOOL
    },
    Tool {
        name: "go",
        programs: &["go"],
        variables: &[
            "GOPATH", "GOBIN", "GOCACHE", "GOMODCACHE", "GOENV", "GOROOT", "GOPROXY", "GOPRIVATE", "GONOPROXY",
            "GOSUMDB", "GONOSUMDB", "GOINSECURE", "GOFLAGS", "GOTOOLCHAIN", "GOEXPERIMENT", "GOOS", "GOARCH", "CGO_*",
        ],
        folders: &[
            at(&["$GOENV", "$XDG_CONFIG_HOME/go/env"], &[("", Settings(Ini))]),
            at(&["~/Library/Application Support/go/env"], &[("", Settings(Ini))]),
            kept(&["$GOPATH", "~/go"], &[("pkg", Cache), ("bin", Programs)]),
            cache(&["$GOMODCACHE"]),
            cache(&["$GOCACHE", "$XDG_CACHE_HOME/go-build"]),
            at(&["$GOBIN"], &[("", Programs)]),
        ],
        ..TOOL
    },
    Tool {
        name: "maven",
        programs: &["java"],
        variables: &["MAVEN_OPTS", "MAVEN_ARGS", "MAVEN_HOME", "JAVA_OPTS", "JAVA_TOOL_OPTIONS"],
        free_keys: &["properties.", "configuration.", "property."],
        folders: &[
            kept(&["~/.m2"], &[
                ("settings.xml", Settings(Xml)), ("toolchains.xml", Settings(Xml)),
                ("repository", Cache), ("wrapper", Cache),
            ]),
            at(&["$MAVEN_HOME", "@mvn"], &[("conf/settings.xml", Settings(Xml))]),
            cache(&["$localRepository"]),
        ],
        ..TOOL
    },
    Tool {
        name: "gradle",
        programs: &["java"],
        variables: &["GRADLE_USER_HOME", "GRADLE_OPTS", "ORG_GRADLE_PROJECT_*"],
        free_keys: &[""],
        own_keys: &["GRADLE_", "org.gradle.", "kotlin.", "android."],
        folders: &[
            // The rest of `caches` holds compiled init scripts, with any password that is written in them.
            kept(&["$GRADLE_USER_HOME", "~/.gradle"], &[
                ("gradle.properties", Settings(Ini)), ("init.gradle*", Settings(Script)), ("init.d/*", Settings(Script)),
                ("caches/modules-2", Cache), ("caches/build-cache-1", Cache), ("wrapper", Cache), ("jdks", Cache),
            ]),
        ],
        ..TOOL
    },
    Tool {
        name: "pre-commit",
        variables: &["PRE_COMMIT_HOME"],
        folders: &[at(&["$PRE_COMMIT_HOME", "$XDG_CACHE_HOME/pre-commit"], &[("", Cache), ("patch*", Hidden), ("pre-commit.log", Hidden)])],
        ..TOOL
    },
    Tool {
        name: "playwright",
        variables: &["PLAYWRIGHT_BROWSERS_PATH", "PLAYWRIGHT_DOWNLOAD_HOST"],
        folders: &[
            // Beside the browsers lie the profiles of its MCP server and its daemon, with their cookies.
            at(&["$PLAYWRIGHT_BROWSERS_PATH", "$XDG_CACHE_HOME/ms-playwright"], &[("", Installs), ("mcp*", Hidden), ("daemon", Hidden)]),
            cache(&["$XDG_CACHE_HOME/puppeteer"]),
            cache(&["$XDG_CACHE_HOME/Cypress"]),
        ],
        ..TOOL
    },
    Tool { name: "android", variables: &["ANDROID_HOME"], folders: &[at(&["$ANDROID_HOME"], &[("", Installs)])], ..TOOL },
    Tool { name: "netrc", folders: &[at(&["~/.netrc"], &[("", Settings(Netrc))])], ..TOOL },

    Tool {
        name: "rustup",
        variables: &["RUSTUP_*"],
        folders: &[at(&["$RUSTUP_HOME", "~/.rustup"], &[("toolchains", Lent), ("update-hashes", Lent), ("settings.toml", Settings(Toml))])],
        ..TOOL
    },
    Tool { name: "pyenv", variables: &["PYENV_*"], folders: &[at(&["$PYENV_ROOT", "~/.pyenv"], SHIMMED)], ..TOOL },
    Tool { name: "rbenv", variables: &["RBENV_*"], folders: &[at(&["$RBENV_ROOT", "~/.rbenv"], SHIMMED)], ..TOOL },
    Tool {
        name: "nvm",
        variables: &["NVM_*"],
        folders: &[at(&["$NVM_DIR", "~/.nvm"], &[
            ("versions", Lent), ("alias", Shown), ("nvm.sh", Shown), ("nvm-exec", Shown), ("versions/node/*/etc/npmrc", Settings(Ini)),
        ])],
        ..TOOL
    },
    Tool { name: "volta", variables: &["VOLTA_HOME"], folders: &[at(&["$VOLTA_HOME", "~/.volta"], &[("bin", Lent), ("tools", Lent)])], ..TOOL },
    Tool {
        name: "fnm",
        variables: &["FNM_DIR"],
        folders: &[at(&["$FNM_DIR", "$XDG_DATA_HOME/fnm"], &[
            ("node-versions", Lent), ("aliases", Shown), ("node-versions/*/installation/etc/npmrc", Settings(Ini)),
        ])],
        ..TOOL
    },
    Tool {
        name: "mise",
        variables: &["MISE_DATA_DIR"],
        folders: &[
            at(&["$MISE_DATA_DIR", "$XDG_DATA_HOME/mise"], PLUGGED),
            at(&["$XDG_CONFIG_HOME/mise/config.toml"], &[("", Settings(Versions))]),
            at(&["~/.tool-versions"], &[("", Settings(Ini))]),
        ],
        ..TOOL
    },
    Tool { name: "asdf", variables: &["ASDF_DATA_DIR"], folders: &[at(&["$ASDF_DATA_DIR", "~/.asdf"], PLUGGED)], ..TOOL },
    Tool { name: "sdkman", variables: &["SDKMAN_DIR"], folders: &[at(&["$SDKMAN_DIR", "~/.sdkman"], &[("candidates", Shown)])], ..TOOL },
];

pub const PNPM_STORE: &[&str] = &[
    "$PNPM_CONFIG_STORE_DIR",
    "$NPM_CONFIG_STORE_DIR",
    "$storeDir",
    "$store-dir",
    "$PNPM_HOME/store",
    "$XDG_DATA_HOME/pnpm/store",
];
pub const YARN_CACHE: &[&str] = &["$YARN_CACHE_FOLDER", "$cache-folder", "$XDG_CACHE_HOME/yarn"];
const PNPM_SETTINGS: &[(&str, Use)] =
    &[("rc", Settings(Ini)), ("auth.ini", Settings(Ini)), ("config.yaml", Settings(Yaml))];
const PIPX: &[(&str, Use)] =
    &[("venvs", Installs), ("shared", Installs), ("venvs/*/pipx_metadata.json", Settings(Json))];
const POETRY_SETTINGS: &[(&str, Use)] = &[("config.toml", Settings(Toml)), ("auth.toml", Settings(Toml))];
const PLUGGED: &[(&str, Use)] = &[
    ("installs", Lent),
    ("shims", Lent),
    ("plugins", Shown),
    ("bin", Shown),
    ("lib", Shown),
    ("installs/*/*/etc/npmrc", Settings(Ini)),
];
pub const CONDA: &[(&str, Use)] = &[
    ("pkgs", Cache),
    ("envs", Installs),
    ("pkgs/urls.txt", Log),
    ("conda-meta/state", Hidden),
    ("envs/*/conda-meta/state", Hidden),
    ("envs/*/etc/conda/activate.d", Hidden),
    ("envs/*/.condarc", Hidden),
    ("envs/*/pip.conf", Hidden),
    ("envs/*/etc/npmrc", Hidden),
];

/// What shows that the folder above a `bin` is one installation: Rust, conda, a virtual environment,
/// Homebrew, Go, Node, a JDK, Maven or Gradle.
pub const INSTALLATION_MARKS: [&str; 10] = [
    "lib/rustlib",
    "conda-meta",
    "pyvenv.cfg",
    "Cellar",
    "pkg/tool",
    "lib/node_modules",
    "lib/modules",
    "bin/m2.conf",
    "lib/plugins",
    "lib/python3*",
];
#[rustfmt::skip]
pub const INSTALLATION: &[(&str, Use)] = &[
    ("bin", Lent), ("lib", Lent), ("share", Lent), ("conda-meta", Lent),
    ("lib64", Shown), ("libexec", Shown), ("include", Shown), ("ssl", Shown), ("conf", Shown), ("boot", Shown),
    ("release", Shown), ("condabin", Shown), ("pyvenv.cfg", Shown), ("Cellar", Shown), ("opt", Shown), ("go", Shown),
    ("Homebrew", Shown), ("etc/openssl@3", Shown), ("etc/ca-certificates", Shown), ("etc/profile.d", Shown),
    ("pkg", Shown), ("src", Shown), ("VERSION", Shown), ("go.env", Shown),
];
