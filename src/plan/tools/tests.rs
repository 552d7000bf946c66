//! Settings as people write them, in a made-up HOME.

use super::settings::{self, Settings};
use crate::config::{Config, Loaded};
use crate::host::machine::Machine;
use crate::plan::{Job, Plan, Task};

fn read(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Settings {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().canonicalize().unwrap().join("home");
    for (name, content) in files {
        std::fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
        std::fs::write(home.join(name), content).unwrap();
    }
    let env = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let machine = Machine { env, cwd: home.clone(), home };
    let loaded = Loaded { config: Config::default(), files: Vec::new(), profile: None };
    settings::read(&Plan::build(&machine, loaded, &Job::new(Task::Command(Vec::new()))).unwrap(), &machine)
}

fn shown(settings: &Settings) -> String {
    let own = settings.files.iter().filter(|file| file.on_host.iter().any(|name| name == "home"));
    let files = String::from_iter(own.map(|file| file.content.as_str()));
    format!("{files}{:?}{:?}", settings.variables, settings.notes)
}

#[test]
fn a_login_is_brokered_for_its_own_registry() {
    for (file, content, secret) in [
        (".npmrc", "\u{feff}//a.test/npm/:_authToken = \"canary\" ; old\r\n", "canary"),
        (".npmrc", "_auth=bWU6Y2FuYXJ5\nregistry=https://a.test/\n@b:registry=https://b.test/", "me:canary"),
        (".npmrc", "//a.test/:_password=Y2FuYXJ5\n//a.test/:username=me", "canary"),
        (
            ".yarnrc.yml",
            "npmScopes:\n  auth0:\n    npmAuthToken: canary\n    npmRegistryServer: https://a.test\nnpmRegistryServer: https://b.test",
            "canary",
        ),
        (".yarnrc.yml", "npmRegistries:\n  //a.test:\n    npmAuthIdent: me:canary", "me:canary"),
        (".bunfig.toml", "[install.scopes]\n'@a' = { url = 'https://a.test', password = 'canary' }", "canary"),
        (
            ".pip/pip.conf",
            "[global]\nextra-index-url =\n    https://b.test/simple\n    https://me:can%61ry@a.test/simple\n",
            "me:canary",
        ),
        (".pip/pip.conf", "[global]\nindex-url: https://canary@a.test/simple", "canary:"),
        (".config/go/env", "GOPROXY=https://b.test,https://me:canary@a.test|direct", "me:canary"),
        (
            ".gradle/gradle.properties",
            "nexusUrl=https://a.test\nnexusPassword=can\\\n  ary\notherUrl=https://b.test",
            "canary",
        ),
        (
            ".cargo/config",
            "[registries]\na = { index = 'sparse+https://a.test/', token = 'canary' }\nb.index = 'https://b.test'",
            "canary",
        ),
    ] {
        let settings = read(&[(file, content)], &[]);
        let logins = Vec::from_iter(
            settings.logins.iter().map(|(login, secret)| (login.registry.target.to_string(), secret.as_str())),
        );
        assert_eq!(logins, [("a.test:443".to_owned(), secret)], "{content}");
        assert!(!shown(&settings).contains("ary") && !shown(&settings).contains("YXJ5"), "{}", shown(&settings));
    }
    let settings = read(
        &[],
        &[
            ("CARGO_REGISTRIES_MY_SHOP_TOKEN", "canary"),
            ("CARGO_REGISTRIES_MY_SHOP_INDEX", "https://a.test"),
            ("CARGO_REGISTRY_TOKEN", "other"),
        ],
    );
    assert_eq!(Vec::from_iter(settings.logins.iter().map(|(_, secret)| secret)), ["canary"]);
}

#[test]
fn a_secret_with_no_registry_is_left_out() {
    for (file, content) in [
        (
            ".npmrc",
            "# _authToken=canary\nkey=canary\nproxy=http://me:canary@a.test\nregistry=https://a.test/?key=canary",
        ),
        (".npmrc", "@a:registry=https://a.test/canaryA1b2C3d4E5f6/me/\n//a.test/canaryA1b2C3d4E5f6/:always-auth=true"),
        (".npmrc", "registry=https://me:canary/canary@a.test/"),
        (".condarc", "channels: [https://a.test/t/canary/main]\nproxy_servers: {https: 'http://me:canary@b.test'}"),
        (
            ".cargo/config.toml",
            "[env]\nLICENCE = 'canary'\nOTHER = { value = 'canary' }\n[alias]\nship = 'publish --token canary'",
        ),
        (".cargo/config.toml", "[patch.'https://me:canary@a.test/x']\nx = { git = 'ssh://me:canary@a.test/x' }"),
        (".config/pypoetry/auth.toml", "[pypi-token]\nhouse = 'canary'\n[http-basic.other]\npassword = 'canary'"),
        (".gradle/gradle.properties", "unheardOf=canary\norg.gradle.jvmargs=-Xmx1g -Ddb.password=canary"),
        (".gradle/init.d/a.gradle", "def word = 'canary'\ncredentials { password word }"),
        (
            ".m2/settings.xml",
            "<settings><!-- canary --><servers><server><id>a</id><passphrase>canary</passphrase><configuration><httpHeaders><property><value>canary</value></property></httpHeaders></configuration></server></servers><profiles><profile><properties><db>canary</db></properties></profile></profiles></settings>",
        ),
        (".m2/settings.xml", "<settings><password>canary</settings>"),
        (".yarnrc.yml", "npmAuthToken: ${NPM_TOKEN:-canary}\nnpmRegistryServer: https://a.test/canaryA1b2C3d/"),
        (".config/pypoetry/auth.toml", "[http-basic.other]\nusername = 'canaryA1b2C3d4E5f6g7'"),
        (".npmrc", "registry=https://${USER_X}:canary@a.test/"),
        (
            ".gradle/gradle.properties",
            "apiKey=canary\nrepositoryUrl=https://a.test\norg.gradle.jvmargs=-Dpassword=\"a canary\" -Dtoken=a,canary",
        ),
        (".netrc", "machine a.test login me password canary\ndefault login me password canary"),
    ] {
        let settings = read(&[(file, content)], &[]);
        assert!(!shown(&settings).contains("canary") && settings.logins.is_empty(), "{}", shown(&settings));
        assert_eq!(settings.notes.len(), usize::from(file != ".netrc"), "{content}");
    }
}

#[test]
fn a_login_is_not_bound_to_a_host_that_is_no_registry_of_its_tool() {
    let npmrc = "init-author-url=https://b.test/me\n//a.test/:_authToken=canary";
    let cargo = "[registries.a]\nindex = 'sparse+http://a.test:8081/'";
    let settings =
        read(&[(".npmrc", npmrc), (".cargo/config.toml", cargo), (".netrc", "machine b.test password other")], &[]);
    let registries = Vec::from_iter(
        settings.logins.iter().map(|(login, _)| (login.registry.target.to_string(), login.registry.is_plain)),
    );
    assert_eq!(registries, [("a.test:443".to_owned(), false)]);
}

#[test]
fn proxies_are_dropped_whole() {
    let maven = "<settings><proxies><proxy><id>a</id><host>proxy.test</host></proxy></proxies></settings>";
    let settings = read(
        &[(".m2/settings.xml", maven)],
        &[("MAVEN_OPTS", "-Xmx1g -Dhttps.proxyHost=proxy.test -Dhttps.proxyPort=80")],
    );
    assert_eq!(shown(&settings), "<settings></settings>\n[(\"MAVEN_OPTS\", \"-Xmx1g\")][]");
}

#[test]
fn ordinary_settings_come_whole() {
    for (file, content) in [
        (
            ".npmrc",
            "@auth0:registry=https://a.test:8443/api/v4/npm/\nalways-auth=true\nsave-prefix=~\ninit-author-name=Test\n",
        ),
        (".yarnrc", "registry \"https://a.test\"\n\"--install.frozen-lockfile\" true\n"),
        (".pip/pip.conf", "[global]\nindex-url = https://a.test/whl/cu118\n[install]\nno-binary = :all:\n"),
        (".config/go/env", "GOPRIVATE=*.a.test,b.test/shop\nGOPROXY=direct\nGOFLAGS=-mod=mod -tags=a,b\n"),
        (
            ".gradle/gradle.properties",
            "org.gradle.jvmargs=-Xmx2048m -Djavax.net.ssl.trustStorePassword=changeit -Dkotlin.daemon.jvm.options\\=\"-Xmx1g\"\nkotlin.code.style=official\n",
        ),
        (".gradle/init.gradle", "allprojects { repositories { maven { url 'https://a.test/maven' } } }\n"),
        (
            ".cargo/config.toml",
            "[target.x86_64-unknown-linux-gnu]\nlinker = \"clang\"\nrustflags = [\"-C\", \"link-arg=-fuse-ld=mold\"]\n\n[env]\nRUST_LOG = \"debug\"\n",
        ),
        (
            ".pip/pip.conf",
            "[global]\nindex-url = https://a.test/x/_packaging/123e4567-e89b-12d3-a456-4266a417b000/pypi/simple\n",
        ),
        (".tool-versions", "ruby 3.4.1\npython 3.13.0 3.12.8\n"),
    ] {
        let settings = read(&[(file, content)], &[]);
        assert_eq!(shown(&settings), format!("{content}[][]"));
    }
}
