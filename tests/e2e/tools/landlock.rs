//! The real tools under the landlock backend, where /tmp is closed and the copy lies below the user's HOME.

use super::Shop;

const FLAGS: &[&str] = &["--backend=landlock"];

#[test]
fn the_users_settings_above_the_copy_stop_no_tool() {
    let shop = Shop::new();
    let start = "mkdir ~/.cargo; printf '# Mine\\n[net]\\nretry = 1\\n' > ~/.cargo/config.toml; cargo init --name app
        echo 'enableTelemetry: false' > ~/.yarnrc.yml; echo 3 > ~/.python-version; echo '[tool.own]' > ~/pyproject.toml
        ln -s @TOOLS/node/node_modules/.bin/yarn ~/bin; echo {} > package.json";
    shop.outside(start).ok();
    shop.inside(FLAGS, "cargo run --offline; yarn install; uv venv --offline").ok().prints("Hello, world!");
}

#[test]
fn pnpm_keeps_its_locks_out_of_tmp() {
    let shop = Shop::new();
    shop.outside("ln -s @TOOLS/node/node_modules/pnpm/pnpm ~/bin; echo {} > package.json").ok();
    shop.inside(FLAGS, "pnpm install --offline").ok();
    assert!(shop.world.exists("pnpm-lock.yaml"));
}

/// Its socket's path must fit, and a test's HOME is longer than a person's.
#[test]
fn headless_chromium_renders_a_page() {
    let mut shop = Shop::new();
    shop.set("XDG_STATE_HOME", "@ROOT/s");
    shop.world.write("page.html", "<body><script>document.write('sum ' + (2 + 3))</script>");
    let flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    shop.inside(FLAGS, &format!("chromium {flags} --dump-dom page.html")).ok().prints("sum 5");
}

#[test]
fn a_version_manager_reads_its_settings_without_their_comments() {
    let mut shop = Shop::new();
    shop.set("RUSTUP_HOME", "@ROOT/home/.rustup");
    shop.world.write("~/.rustup/toolchains/own/file", "");
    for comment in ["", "# canary\n"] {
        shop.world.write("~/.rustup/settings.toml", format!("{comment}version = \"12\"\n"));
        shop.inside(FLAGS, "cat $RUSTUP_HOME/settings.toml").ok().prints("12").never_shows("canary");
    }
}

#[test]
fn an_environment_works_on_both_sides_whichever_made_it() {
    let shop = Shop::new();
    shop.world.write("src/app.py", "print('app runs')");
    let make = "rm -rf .venv; python3 -m venv --without-pip .venv; cd .venv
        echo ${PWD%/*}/src > $(echo lib/*/site-packages)/app.pth; ln -s $PWD/bin/app bin/linked
        printf \"#!$PWD/bin/python\\nimport app\" > bin/app; chmod +x bin/app";
    let run = ".venv/bin/linked; . .venv/bin/activate; test \"$VIRTUAL_ENV\" = $PWD/.venv";
    shop.outside(&format!("git init -q; {make}")).ok();
    shop.inside(FLAGS, run).ok().prints("app runs");
    shop.inside(&[], run).ok().prints("app runs");
    shop.inside(FLAGS, make).ok();
    shop.outside(run).ok().prints("app runs");
    shop.inside(FLAGS, run).ok().prints("app runs");
    shop.inside(&[], run).ok().prints("app runs");
}

#[test]
fn pnpm_adds_packages_by_turns() {
    let shop = Shop::new();
    let start = "ln -s @TOOLS/node/node_modules/pnpm/pnpm ~/bin; echo {} > package.json; echo node_modules > .gitignore
        for name in a b c d; do mkdir $name; echo '{\"name\": \"'$name'\"}' > $name/package.json; done; git init -q";
    shop.outside(&format!("{start}; pnpm add --offline file:a")).ok();
    shop.inside(FLAGS, "pnpm add --offline file:b").ok();
    shop.inside(FLAGS, "pnpm add --offline file:c").ok();
    shop.outside("pnpm add --offline file:d; test -e node_modules/c/package.json").ok();
}
