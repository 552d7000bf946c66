//! A project that uv has installed in its own environment is not built again in the jail, unless it has changed.

use std::io::Write;
use std::process::Stdio;

use super::Shop;
use crate::harness::{Background, eventually};

/// Its backend makes an empty wheel, and notes each build.
const BACKEND: &str = r#"
import zipfile
def build_editable(folder, config_settings=None, metadata_directory=None):
    open("builds", "a").write("built\n")
    with zipfile.ZipFile(folder + "/app-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("app-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: app\nVersion: 1\n")
        wheel.writestr("app-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("app-1.dist-info/RECORD", "")
    return "app-1-py3-none-any.whl"
"#;
const STAMP: &str = "cat .venv/lib/*/site-packages/app-1.dist-info/uv_cache.json";

fn installed(settings: &str) -> Shop {
    let shop = Shop::new();
    let build = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']";
    let project = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.10'";
    shop.world.write("pyproject.toml", format!("{project}\n{build}\n[tool.uv]\n{settings}\n"));
    shop.world.write("backend.py", BACKEND);
    shop.world.write("src/deep/native.c", "");
    shop.outside("git init -q; echo builds > .gitignore; uv sync; git add -A; git commit -qm start").ok();
    shop
}

fn builds(shop: &Shop) -> usize {
    shop.world.read("builds").lines().count()
}

#[test]
fn it_is_built_again_only_when_it_has_changed() {
    let own_keys = "cache-keys = ['pyproject.toml', {file = 'src/**/*.c'}, {dir = 'src/deep'}, {dir = 'absent'}]";
    for (settings, key) in [("", "pyproject.toml"), (own_keys, "src/deep/native.c")] {
        let shop = installed(settings);
        let (stamp, change) = (shop.outside(STAMP).ok().stdout, format!("echo >> {key}; uv run true"));
        shop.inside(&[], "uv run true").ok();
        shop.inside(&["--review"], &change).ok().says("Built app");
        shop.inside(&["--branch", "other"], "uv run true").ok().never_shows("Built");
        shop.inside(&[], "uv run true").ok();
        assert_eq!((builds(&shop), shop.outside(STAMP).stdout), (1, stamp));

        shop.outside(&format!("echo >> {key}")).ok();
        shop.inside(&[], "uv run true").ok();
        assert_eq!(builds(&shop), 2);
    }
}

#[test]
fn what_the_user_installs_meanwhile_is_not_built_again() {
    let shop = installed("");
    let script = format!(
        "before=$({STAMP}); touch started; read go; until now=$({STAMP}) && [ \"$now\" != \"$before\" ]
        do sleep 0.05; done; until [ -e synced ]; do sleep 0.05; done; uv run true"
    );
    let mut jail = shop.world.jail(&[], &script);
    let mut jail = Background(jail.envs(shop.variables.clone()).stdin(Stdio::piped()).spawn().unwrap());
    eventually("the jail runs", || shop.world.exists("started"));
    shop.outside("echo >> pyproject.toml; uv sync; touch synced").ok();
    writeln!(jail.0.stdin.as_ref().unwrap()).unwrap();
    assert!(jail.0.wait().unwrap().success());
    assert_eq!(builds(&shop), 2);
}
