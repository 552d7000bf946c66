//! The tools' settings come in without their secrets, and a registry's login is brokered.

use std::os::unix::fs::symlink;

use super::{Shop, TOKEN};
use crate::harness::{Run, World};

#[test]
fn a_login_goes_only_to_its_registry_once_that_is_allowed_and_only_to_download() {
    let shop = Shop::new();
    shop.outside("echo //@HTTP/npm/:_authToken=@TOKEN > ~/.npmrc").ok();
    let ask = |flags: &str| format!("curl -fsS {flags} -H \"Authorization: Bearer $(cut -d= -f2 ~/.npmrc)\"");
    shop.inside(&[], &format!("{} http://@HTTP/npm/one", ask(""))).is_refused("a host that is not allowed");
    shop.online(&format!("{} http://@HTTP/npm/one", ask(""))).ok().prints("dist-tags");
    for probe in [
        format!("{} http://@HTTP/npm/one", ask("-X PUT")),
        format!("{} https://@TLS/npm/one", ask("-k")),
        format!("{} http://@HTTP/cargo/config.json", ask("")),
    ] {
        shop.online(&probe).exits(22).says("401");
        shop.outside(&probe).ok();
    }
    let printed = shop.inside(&["--print"], "true").ok();
    printed.prints("send npm's login to 127.0.0.1").never_shows(TOKEN);
}

#[test]
fn settings_in_variables_and_references_to_them_come_along() {
    let mut shop = Shop::new();
    shop.set("NPM_TOKEN", "@TOKEN");
    shop.set("npm_config_registry", "http://@HTTP/npm/");
    shop.set("PIP_INDEX_URL", "http://me:@TOKEN@@HTTP/python/simple");
    shop.set("RUSTFLAGS", "-C target-cpu=native");
    shop.outside("echo '//@HTTP/npm/:_authToken=${NPM_TOKEN}' > ~/.npmrc").ok();
    shop.online("npm view one version; curl -fsS $PIP_INDEX_URL/one/; echo $RUSTFLAGS")
        .ok()
        .prints("1.0.0\n<!DOCTYPE")
        .prints("target-cpu=native");
    shop.keeps_token_out();
}

#[test]
fn a_folder_with_a_random_name_is_not_taken_for_a_token() {
    let mut shop = Shop::new();
    shop.outside("mkdir ~/tmp.asGY7zCnfDq81XbT").ok();
    shop.set("GRADLE_USER_HOME", "@ROOT/home/tmp.asGY7zCnfDq81XbT/gradle");
    shop.inside(&[], "echo $GRADLE_USER_HOME").ok().prints("asGY7zCnfDq81XbT/gradle").never_shows("left out");
}

#[test]
fn a_cache_that_has_a_login_written_in_it_is_not_lent() {
    let mut shop = Shop::new();
    shop.set("CONDA_PKGS_DIRS", "@ROOT/home/.conda/pkgs");
    shop.outside(
        "echo registry=http://me:@TOKEN@@HTTP/npm/ > ~/.npmrc; npm view one; grep -r @TOKEN ~/.npm/_cacache/index-v5",
    )
    .ok();
    shop.outside("conda create -y --solver classic --override-channels -c http://me:@TOKEN@@HTTP/conda -p ~/env one; grep -r @TOKEN ~/.conda/pkgs/one*").ok();
    shop.online("npm view one version").ok().prints("1.0.0").says("pkgs is not lent");
    shop.keeps_token_out();
}

#[test]
fn a_projects_reference_to_a_token_is_brokered_only_if_yours_is() {
    let mut shop = Shop::new();
    shop.set("NPM_TOKEN", "@TOKEN");
    shop.outside("printf 'registry=http://@HTTP/npm/\\n//@HTTP/npm/:_authToken=${NPM_TOKEN}\\n' > .npmrc").ok();
    shop.online("npm view one version").exits(1).says("this project's settings refer to NPM_TOKEN");
    shop.outside("cp .npmrc ~").ok();
    shop.online("npm view one version").ok().prints("1.0.0");
    shop.keeps_token_out();
}

#[test]
fn java_trusts_the_broker() {
    let mut shop = Shop::new();
    shop.set("SSL_CERT_FILE", "@ROOT/authority.pem");
    shop.set("SHOP_TOKEN", "@TOKEN");
    let profile =
        shop.world.write("~/shop.yaml", shop.fill("sandbox: {credentials: [{env: SHOP_TOKEN, hosts: ['@TLS']}]}"));
    shop.world.write(
        "Get.java",
        r#"class Get { public static void main(String[] url) throws Exception {
            var connection = java.net.URI.create(url[0]).toURL().openConnection();
            connection.setRequestProperty("Authorization", "Bearer " + System.getenv("SHOP_TOKEN"));
            connection.getInputStream().transferTo(System.out);
        } }"#,
    );
    let get = "java -Djavax.net.ssl.trustStorePassword=changeit Get.java https://@TLS/npm/one";
    shop.inside(&["--profile", &profile], get).ok().prints("dist-tags");
}

#[test]
fn an_authority_that_the_settings_name_is_trusted() {
    let shop = Shop::new();
    shop.outside(
        "printf 'cafile=@ROOT/authority.pem\\nregistry=https://@TLS/npm/\\n//@TLS/:_authToken=@TOKEN\\n' > ~/.npmrc",
    )
    .ok();
    shop.online("npm view one version").ok().prints("1.0.0");
}

#[test]
fn what_is_left_out_is_named_once() {
    let world = World::new();
    world.write("~/.cargo/credentials.toml", "[registry]\ntoken = 'canary'\n");
    world.write("~/.config/uv/uv.toml", "index-url = 'https://me:canary@example.com\n");
    let look = "cat ~/.cargo/credentials.toml ~/.config/uv/uv.toml";
    let first = world.inside(&[], look).never_shows("canary");
    first.says("credentials.toml what may be secret in registry.token").says("uv.toml: it is not valid TOML");
    world.inside(&[], look).never_shows("canary").never_shows("left out");
    world.inside(&["--print"], look).ok().prints("registry.token");
    world.inside(&["--allow-read", "~/.cargo/credentials.toml"], look).prints("canary");
}

#[test]
fn settings_that_an_agent_could_have_written_lend_nothing() {
    let world = World::new();
    let private = world.write("~/private/_npx/key", "canary");
    symlink("work/npmrc", world.path("~/.npmrc")).unwrap();
    world.inside(&[], "echo cache=$HOME/private > npmrc").ok();
    world.write("~/other/file", "");
    let look = || world.jail(&[], &format!("cat {private}")).current_dir(world.path("~/other")).ran();
    look().exits(1).says("an agent could have written it");
    world.run(&["clean", "--forget", "."]).ok();
    look().ok().prints("canary");
}

#[test]
fn settings_above_the_project_lend_nothing_and_expand_nothing() {
    let world = World::new();
    let private = world.write("~/private/key", "canary");
    world.write("~/clone/.yarnrc.yml", "globalFolder: ~/private\nnote: ${DATABASE}\n");
    world.write("~/clone/app/file", "");
    let mut jail = world.jail(&[], &format!("cat ../.yarnrc.yml {private}"));
    jail.env("DATABASE", "canary")
        .current_dir(world.path("~/clone/app"))
        .ran()
        .exits(1)
        .prints("globalFolder")
        .never_shows("canary");
}

#[test]
fn settings_and_caches_are_found_where_the_user_has_moved_them() {
    let world = World::new();
    let root = world.root.display().to_string();
    world.write("~/../cargo/config.toml", format!("[build]\ntarget-dir = '{root}/target'\n"));
    world.write("~/../cargo/registry/crate", "lent");
    world.write("~/../config/pip/pip.conf", "[global]\ntimeout = 7\n");
    world.write("~/team/.cargo/config.toml", "[build]\njobs = 3\n");
    world.write("~/team/app/file", "");
    let script = format!(
        "cat $CARGO_HOME/registry/crate ../.cargo/config.toml $XDG_CONFIG_HOME/pip/pip.conf && touch $CARGO_HOME/.lock {root}/target/built"
    );
    let mut jail = world.jail(&[], &script);
    jail.env("CARGO_HOME", format!("{root}/cargo")).env("XDG_CONFIG_HOME", format!("{root}/config"));
    jail.current_dir(world.path("~/team/app")).ran().ok().prints("lent").prints("jobs = 3").prints("timeout = 7");
    assert!(!world.exists("~/../target") && !world.exists("~/../cargo/.lock"));
}
