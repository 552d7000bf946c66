//! For each real package manager: build on the host, add a dependency in the jail, and build on the host again.

use super::Shop;

struct Trip<'a> {
    /// Writes the user's settings, makes a project that needs `one`, and builds it.
    start: &'a str,
    /// Adds `two`, and builds.
    add: &'a str,
    /// Builds from nothing but the caches.
    rebuild: &'a str,
    /// Builds what has changed.
    build: &'a str,
    /// How the paths of the packages themselves end.
    downloads: [&'a str; 2],
}

impl Trip<'_> {
    fn take(&self, shop: &Shop) {
        let downloaded = || {
            let served = shop.served();
            self.downloads.map(|end| served.lines().any(|line| line.starts_with("200 GET") && line.contains(end)))
        };
        let caches =
            "cd; find . -path ./work -prune -o -path ./.local/state -prune -o -type f -printf '%p %s %T@\\n' | sort";
        shop.outside(self.start).ok();
        assert_eq!(downloaded(), [true, false]);
        let before = shop.outside(caches).ok().stdout;

        shop.inside(&[], self.rebuild).ok();
        shop.online(self.add).ok().never_shows("Compiling one");
        assert_eq!(downloaded(), [false, true]);
        shop.inside(&[], self.rebuild).ok();
        assert_eq!(shop.outside(caches).ok().stdout, before);
        shop.keeps_token_out();

        shop.outside(self.build).ok().never_shows("Compiling").never_shows("brig-placeholder");
        assert!(!downloaded()[0]);
        shop.outside("! grep -rsl -e brig-placeholder -e hidden-by-brig .").ok();
    }
}

const NPMRC: &str = "printf 'registry=http://@HTTP/npm/\\n//@HTTP/npm/:_authToken=@TOKEN\\nupdate-notifier=false\\naudit=false\\n' > ~/.npmrc
    echo '{\"name\": \"app\", \"version\": \"1.0.0\", \"license\": \"MIT\"}' > package.json";
const TARBALLS: [&str; 2] = ["one-1.0.0.tgz", "two-1.0.0.tgz"];
const WHEELS: [&str; 2] = ["one-1.0.0-py3-none-any.whl", "two-1.0.0-py3-none-any.whl"];
const PIP_CONF: &str = "mkdir -p ~/.config/pip
    printf '[global]\\nindex-url = http://me:@TOKEN@@HTTP/python/simple\\ntrusted-host = 127.0.0.1\\ndisable-pip-version-check = true\\n' > ~/.config/pip/pip.conf";
const PYPROJECT: &str = "printf '[project]\\nname = \"app\"\\nversion = \"1\"\\nrequires-python = \">=3.10\"\\ndependencies = []\\n' > pyproject.toml";

/// A link in ~/bin to a program in the tools' node_modules.
fn linked(name: &str, program: &str) -> String {
    format!("ln -s @TOOLS/node/node_modules/{program} ~/bin/{name}")
}

#[test]
fn cargo() {
    Trip {
        start: "mkdir ~/.cargo
            printf '[source.crates-io]\\nreplace-with = \"house\"\\n[registries.house]\\nindex = \"sparse+http://@HTTP/cargo/\"\\ncredential-provider = \"cargo:token\"\\n' > ~/.cargo/config.toml
            printf '[registries.house]\\ntoken = \"Bearer @TOKEN\"\\n' > ~/.cargo/credentials.toml
            cargo init --name app; echo 'one = \"1\"' >> Cargo.toml; cargo build",
        add: "echo 'two = \"1\"' >> Cargo.toml; cargo build",
        rebuild: "cargo build --offline --target-dir /tmp/target",
        build: "cargo build",
        downloads: ["one/1.0.0/download", "two/1.0.0/download"],
    }
    .take(&Shop::new());
}

#[test]
fn npm() {
    Trip {
        start: &format!("{NPMRC}; npm install one"),
        add: "npm install two",
        rebuild: "npm ci --offline",
        build: "npm install; node -e 'require(\"two\")'",
        downloads: TARBALLS,
    }
    .take(&Shop::new());
}

fn pnpm_trip(program: &str) {
    Trip {
        start: &format!("{NPMRC}; {}; pnpm add one", linked("pnpm", program)),
        add: "pnpm add two",
        rebuild: "rm -r node_modules; pnpm install --offline",
        build: "pnpm remove one; pnpm install; node -e 'require(\"two\")'; ! test -e .pnpm-store",
        downloads: TARBALLS,
    }
    .take(&Shop::new());
}

#[test]
fn pnpm() {
    pnpm_trip("pnpm/pnpm");
}

#[test]
fn pnpm_9() {
    pnpm_trip("pnpm9/bin/pnpm.cjs");
}

#[test]
fn yarn_classic() {
    Trip {
        start: &format!(
            "{NPMRC}; {}; echo always-auth=true >> ~/.npmrc
            printf '# yarn lockfile v1\\nregistry \"http://@HTTP/npm/\"\\ndisable-self-update-check true\\n' > ~/.yarnrc
            echo cache-folder \\\"$HOME/.cache/yarn\\\" >> ~/.yarnrc; yarn add one",
            linked("yarn", "yarn/bin/yarn.js")
        ),
        add: "yarn add two",
        rebuild: "rm -r node_modules; yarn install --offline",
        build: "yarn install; node -e 'require(\"two\")'",
        downloads: TARBALLS,
    }
    .take(&Shop::new());
}

#[test]
fn yarn_classic_finds_the_cache_that_no_setting_names() {
    let shop = Shop::new();
    shop.outside(&format!(
        "{NPMRC}; {}; echo always-auth=true >> ~/.npmrc; mkdir @ROOT/share",
        linked("yarn", "yarn/bin/yarn.js")
    ))
    .ok();
    // Root's is there, and the machine's own must stay as it is.
    let run =
        |command| shop.run(shop.world.with_mounts(&shop.fill("mount --bind @ROOT/share /usr/local/share"), &command));
    let mut add = shop.world.command("sh");
    add.args(["-c", &shop.fill("yarn add one --registry http://@HTTP/npm/")]);
    run(add).ok();
    run(shop.world.jail(&[], "rm -r node_modules && yarn install --offline && node_modules/.bin/one"))
        .ok()
        .prints("one runs");
}

#[test]
fn yarn() {
    Trip {
        start: &format!(
            "{}; echo '{{}}' > package.json
            printf 'npmRegistryServer: http://@HTTP/npm\\nnpmAuthToken: @TOKEN\\nnpmAlwaysAuth: true\\nenableTelemetry: false\\nunsafeHttpWhitelist: [127.0.0.1]\\n' > ~/.yarnrc.yml
            yarn add one",
            linked("yarn", "berry/bin/yarn.js")
        ),
        add: "yarn add two",
        rebuild: "rm -rf .pnp.cjs .yarn node_modules; yarn install",
        build: "yarn install; yarn node -e 'require(\"two\")'",
        downloads: TARBALLS,
    }
    .take(&Shop::new());
}

#[test]
fn bun() {
    Trip {
        start: &format!(
            "{}; echo '{{}}' > package.json
            printf '[install]\\nregistry = {{ url = \"http://@HTTP/npm/\", token = \"@TOKEN\" }}\\n' > ~/.bunfig.toml; bun add one",
            linked("bun", "bun/bin/bun.exe")
        ),
        add: "bun add two",
        rebuild: "rm -r node_modules; bun install",
        build: "bun install; bun -e 'require(\"two\")'",
        downloads: TARBALLS,
    }
    .take(&Shop::new());
}

#[test]
fn pip() {
    Trip {
        start: &format!("{PIP_CONF}; echo one > needs.txt; python -m pip install --target packages -r needs.txt"),
        add: "echo two >> needs.txt; python -m pip install --upgrade --target packages -r needs.txt",
        // pip asks the index each time, so only its cache shows what it would not download.
        rebuild: "for name in $(cat needs.txt); do grep -rqa $name-1.0.0.dist-info/WHEEL ~/.cache/pip; done",
        build: "python -m pip install --upgrade --target packages -r needs.txt; test -e packages/two.py",
        downloads: WHEELS,
    }
    .take(&Shop::new());
}

#[test]
fn uv() {
    Trip {
        start: &format!(
            "{PYPROJECT}; mkdir -p ~/.config/uv; echo 'machine 127.0.0.1 login me password @TOKEN' > ~/.netrc
            printf '[[index]]\\nurl = \"http://@HTTP/python/simple\"\\ndefault = true\\n' > ~/.config/uv/uv.toml; uv add one"
        ),
        add: "uv add two",
        rebuild: "rm -r .venv; uv sync --offline",
        build: "uv run two",
        downloads: WHEELS,
    }
    .take(&Shop::new());
}

#[test]
fn pipx() {
    let mut shop = Shop::new();
    let path = format!("{}/.local/bin:{}", shop.world.home.display(), shop.variables[0].1);
    shop.set("PATH", &path);
    Trip {
        start: &format!(
            "{PIP_CONF}; pipx install one --index-url http://me:@TOKEN@@HTTP/python/simple; echo one > needs.txt"
        ),
        add: "pipx install two --index-url $(python -m pip config get global.index-url); echo two >> needs.txt; pipx list",
        rebuild: "for name in $(cat needs.txt); do $name; done",
        build: "one; ! command -v two",
        downloads: WHEELS,
    }
    .take(&shop);
}

#[test]
fn poetry() {
    Trip {
        start: &format!(
            "{PYPROJECT}; printf '[tool.poetry]\\npackage-mode = false\\n' >> pyproject.toml; poetry config keyring.enabled false
            poetry config repositories.house http://@HTTP/python/simple; poetry config http-basic.house me @TOKEN
            poetry source add house http://@HTTP/python/simple; poetry add one"
        ),
        add: "poetry add two; poetry run two",
        rebuild: "poetry install; poetry run one",
        build: "poetry install; poetry run two",
        downloads: WHEELS,
    }
    .take(&Shop::new());
}

#[test]
fn conda() {
    let mut shop = Shop::new();
    shop.set("CONDA_PKGS_DIRS", "@ROOT/home/.conda/pkgs");
    Trip {
        start: "printf 'channels: [\"http://@HTTP/open/conda\"]\\nanaconda_token: @TOKEN\\nalways_yes: true\\nsolver: classic\\nnotify_outdated_conda: false\\nregister_envs: false\\n' > ~/.condarc
            echo one > needs.txt; conda create --prefix ./env one",
        add: "echo two >> needs.txt; conda install --prefix ./env two",
        rebuild: "conda create --offline --prefix /tmp/env --file needs.txt",
        build: "conda list --prefix ./env; env/bin/two",
        downloads: ["one-1.0.0-0.tar.bz2", "two-1.0.0-0.tar.bz2"],
    }
    .take(&shop);
}

#[test]
fn go() {
    let mut shop = Shop::new();
    shop.set("SSL_CERT_FILE", "@ROOT/authority.pem");
    Trip {
        start: "go telemetry off; go env -w GOPROXY=https://me:@TOKEN@@TLS/go GONOSUMDB=example.com GOFLAGS=-modcacherw; go mod init app
            printf 'package app\\nimport _ \"example.com/one\"\\n' > one.go; go get example.com/one; go build",
        add: "printf 'package app\\nimport _ \"example.com/two\"\\n' > two.go; go get example.com/two; go build -v 2> /tmp/built; ! grep example.com/one /tmp/built",
        rebuild: "test -z \"$(go build -v 2>&1)\"",
        build: "go build",
        downloads: ["one/@v/v1.0.0.zip", "two/@v/v1.0.0.zip"],
    }
    .take(&shop);
}

#[test]
fn maven() {
    // It needs no plugin to import a POM.
    let pom = |names: &[&str]| {
        let import = |name: &&str| {
            format!(
                "<dependency><groupId>com.example</groupId><artifactId>{name}</artifactId><version>1.0.0</version><type>pom</type><scope>import</scope></dependency>"
            )
        };
        let imports = String::from_iter(names.iter().map(import));
        format!(
            "echo '<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version><dependencyManagement><dependencies>{imports}</dependencies></dependencyManagement></project>' > pom.xml"
        )
    };
    Trip {
        start: &format!(
            "mkdir ~/.m2; echo '<settings xmlns=\"http://maven.apache.org/SETTINGS/1.0.0\"><servers><server><id>house</id><username>me</username><password>@TOKEN</password></server></servers>
            <mirrors><mirror><id>house</id><mirrorOf>*</mirrorOf><url>http://@HTTP/maven</url></mirror></mirrors></settings>' > ~/.m2/settings.xml
            {}; mvn -B validate",
            pom(&["one"])
        ),
        add: &format!("{}; mvn -B validate", pom(&["one", "two"])),
        rebuild: "mvn -B --offline validate",
        build: "mvn -B validate",
        downloads: ["one-1.0.0.pom", "two-1.0.0.pom"],
    }
    .take(&Shop::new());
}

#[test]
fn gradle() {
    let shop = Shop::new();
    shop.world.write(
        "build.gradle",
        "repositories { maven { name = 'house'; url = houseUrl; credentials(PasswordCredentials); allowInsecureProtocol = true } }
        configurations { needed }
        dependencies { file('needs.txt').eachLine { needed \"com.example:$it:1.0.0@jar\" } }
        tasks.register('gather', Copy) { from configurations.needed; into 'build' }",
    );
    Trip {
        start: "mkdir ~/.gradle; printf 'houseUrl=http://@HTTP/maven\\nhouseUsername=me\\nhousePassword=@TOKEN\\norg.gradle.daemon=false\\norg.gradle.jvmargs=-XX:TieredStopAtLevel=1 -Duser.home=@ROOT/home\\n' > ~/.gradle/gradle.properties
            echo one > needs.txt; gradle gather",
        add: "echo two >> needs.txt; gradle gather",
        rebuild: "rm -r build; gradle --offline gather",
        build: "gradle gather; test -e build/two-1.0.0.jar",
        downloads: ["one-1.0.0.jar", "two-1.0.0.jar"],
    }
    .take(&shop);
}

#[test]
fn pre_commit() {
    let uses = |name: &str| {
        format!(
            "echo '- {{repo: \"http://@HTTP/open/{name}\", rev: v1, hooks: [id: {name}]}}' >> .pre-commit-config.yaml; git add -A; pre-commit run -a"
        )
    };
    Trip {
        start: &format!(
            "for name in one two; do (
                git init -q @ROOT/$name; cd @ROOT/$name; echo \"- {{id: $name, name: $name, entry: 'true', language: system}}\" > .pre-commit-hooks.yaml
                git add -A; git commit -qm Hook; git tag v1; git clone -q --bare . @ROOT/open/$name; git -C @ROOT/open/$name update-server-info
            ) done
            git init -q; echo repos: > .pre-commit-config.yaml; {}; echo '+@TOKEN' > ~/.cache/pre-commit/patch1-2",
            uses("one")
        ),
        add: &uses("two").replace(".pre-commit-config.yaml", "ours.yaml").replace("run -a", "run -a -c ours.yaml").replace("echo '-", "cp .pre-commit-config.yaml ours.yaml; echo '-"),
        rebuild: "for config in .pre-commit-config.yaml $(ls | grep ours); do pre-commit run -a -c $config; done",
        build: "pre-commit run -a -c ours.yaml",
        downloads: ["one/objects", "two/objects"],
    }
    .take(&Shop::new());
}

#[test]
fn playwright() {
    let mut shop = Shop::new();
    shop.set("PLAYWRIGHT_DOWNLOAD_HOST", "http://@HTTP/open/browsers");
    Trip {
        start: &format!(
            "{}; echo ffmpeg > needs.txt; playwright install ffmpeg; cd ~/.cache/ms-playwright; mkdir mcp-chrome; echo @TOKEN > mcp-chrome/Cookies",
            linked("playwright", "playwright-core/cli.js")
        ),
        add: "echo firefox >> needs.txt; playwright install $(cat needs.txt)",
        rebuild: "playwright install $(cat needs.txt)",
        build: "playwright install $(cat needs.txt)",
        downloads: ["ffmpeg", "firefox"],
    }
    .take(&shop);
}
