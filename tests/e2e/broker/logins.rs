//! Each kind of login, with the real Claude Code, against a TLS mock under Anthropic's own name.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::json;

use super::{agent, messages, scripted_agent};
use crate::harness::mock::{Mock, Reply, Request, api_error, bash, reply};
use crate::harness::{Run, World, claude_binary};
use crate::network::servers::{Site, trusting};

pub const SECRET: &str = "sk-ant-made-up-SECRET-0123456789";
const LOGIN_FILE: &str = "~/.claude/.credentials.json";
pub const FAR_FUTURE: u64 = 4_000_000_000_000;
/// Shows all that the jail knows of its login.
const LOOK_AROUND: &str = "echo looked; env; cat /proc/*/environ $CLAUDE_CONFIG_DIR/.credentials.json | tr '\\0' ' '";

pub fn store_login(world: &World, token: &str, expires_at: u64) {
    let login = json!({"accessToken": token, "refreshToken": "made-up-SECRET-refresh", "expiresAt": expires_at,
        "scopes": ["user:inference", "user:profile"], "subscriptionType": "team"});
    world.write(LOGIN_FILE, json!({"claudeAiOauth": login}).to_string());
}

/// The model runs one command and is done. The organisation's policy takes a tool away.
pub fn anthropic(request: &Request) -> Reply {
    let json = |body: serde_json::Value| reply(200, &["content-type: application/json"], &body.to_string());
    match request.path.split('?').next().unwrap() {
        "/v1/messages" if request.body.contains("tool_use_id") => request.answer("Done."),
        "/v1/messages" => request.answer(bash(LOOK_AROUND)),
        "/api/claude_code/policy_limits" => json(json!({"restrictions": {}})),
        "/api/claude_code/settings" => {
            json(json!({"uuid": "u", "checksum": "c", "settings": {"permissions": {"deny": ["NotebookEdit"]}}}))
        }
        "/v1/oauth/token" => {
            json(json!({"access_token": "sk-ant-oat01-SECRET-renewed", "refresh_token": "SECRET-next",
            "expires_in": 28800, "scope": "user:inference user:profile"}))
        }
        _ => api_error(404, &[], "not here"),
    }
}

/// Runs Claude Code in a jail and outside, and requires the API to see the same of both.
#[track_caller]
fn behaves_as_outside(world: &World, variables: &[(&str, &str)], header: &str, fetches_policy: bool) -> Request {
    let run = |command: Command| {
        let site = Site::start(anthropic);
        site.proxy_of(world, command).envs(variables.iter().copied()).ran().ok().prints("Done.").never_shows("blocked");
        site.requests()
    };
    let before = std::fs::read(world.path(LOGIN_FILE)).ok();
    let jailed = run(agent(world, ""));
    assert_eq!(std::fs::read(world.path(LOGIN_FILE)).ok(), before);
    assert_eq!(world.outside("grep -rl SECRET ~/.local ~/work").stdout, "");

    let mut plain = world.command(claude_binary());
    plain.args(["-p", "Go on.", "--permission-mode=bypassPermissions"]);
    plain.envs([("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"), ("IS_SANDBOX", "1")]);
    let outside = run(plain);
    let shapes = |requests: &[Request]| -> BTreeSet<_> {
        let shape = |request: &Request| {
            let kept = |(name, value): (&String, &String)| {
                let is_fixed = name.starts_with("anthropic-") || name == header || name == "x-team";
                (name.clone(), is_fixed.then(|| value.clone()))
            };
            let headers =
                request.headers.iter().filter(|(name, _)| !["connection", "content-type"].contains(&name.as_str()));
            (request.path.clone(), request.json()["model"].to_string(), BTreeMap::from_iter(headers.map(kept)))
        };
        requests.iter().filter(|request| request.method != "CONNECT").map(shape).collect()
    };
    assert_eq!(shapes(&jailed), shapes(&outside));

    let last = messages(jailed).pop().unwrap();
    assert!(last.headers[header].ends_with(SECRET));
    assert!(last.body.contains("looked\\n") && last.body.contains("brig-placeholder") && !last.body.contains("SECRET"));
    assert_eq!(last.body.contains(r"\nNotebookEdit\n"), !fetches_policy);
    last
}

#[test]
fn an_api_key() {
    behaves_as_outside(&World::new(), &[("ANTHROPIC_API_KEY", SECRET)], "x-api-key", true);
}

#[test]
fn a_console_login() {
    let world = World::new();
    world.write("~/.claude.json", json!({"primaryApiKey": SECRET}).to_string());
    world.inside(&["--allow-read=~"], "cat ~/.claude.json").never_shows("SECRET");
    world.outside("cat ~/.claude.json").prints("SECRET");
    behaves_as_outside(&world, &[], "x-api-key", true);
}

#[test]
fn a_stored_login_is_found_where_its_own_variable_puts_it() {
    let (world, site) = (World::new(), Site::start(anthropic));
    store_login(&world, SECRET, FAR_FUTURE);
    world.outside("mkdir ~/logins && mv ~/.claude/.credentials.json ~/logins").ok();
    let mut moved = site.proxy_of(&world, agent(&world, ""));
    moved.env("CLAUDE_SECURESTORAGE_CONFIG_DIR", world.path("~/logins")).ran().ok().prints("Done.");
    assert!(messages(site.requests()).pop().unwrap().headers["authorization"].ends_with(SECRET));
    let probe = "grep SECRET ~/logins/.credentials.json";
    let mut reader = world.jail(&["--allow-read=~/logins"], probe);
    reader.env("CLAUDE_SECURESTORAGE_CONFIG_DIR", world.path("~/logins")).ran().is_refused(probe);
    world.outside(probe).ok();
}

#[test]
fn a_session_with_its_oracle_needs_no_proxy_to_reach_anthropics_name() {
    let site = Site::at("127.0.0.2:443", |request| match request.is_from_oracle() {
        true => request.answer(r#"{"decision": "end", "reasoning": "It is done."}"#),
        false => anthropic(request),
    });
    let world = World::new();
    let file = world.write("~/session.yaml", "prompt: Go on.\nuser: {max_turns: 1}");
    let mut session = trusting(&world, world.brig(&["session", &file]));
    session.env("ANTHROPIC_API_KEY", SECRET).ran().ok().prints("Done.").never_shows("SECRET");
    let asked = messages(site.requests());
    assert!(asked.iter().any(Request::is_from_oracle) && asked.iter().all(|it| it.headers["x-api-key"] == SECRET));
}

#[test]
fn an_auth_token_with_custom_headers() {
    let variables = [("ANTHROPIC_AUTH_TOKEN", SECRET), ("ANTHROPIC_CUSTOM_HEADERS", "X-Team: shop\n\nX-Other: 1")];
    behaves_as_outside(&World::new(), &variables, "authorization", false);
}

#[test]
fn a_long_lived_oauth_token() {
    behaves_as_outside(&World::new(), &[("CLAUDE_CODE_OAUTH_TOKEN", SECRET)], "authorization", true);
}

#[test]
fn a_subscription_login_keeps_its_plan() {
    let world = World::new();
    store_login(&world, SECRET, FAR_FUTURE);
    let last = behaves_as_outside(&world, &[], "authorization", true);
    assert!(last.body.contains(r#"\"refreshToken\":null"#) && last.body.contains(r#"\"subscriptionType\":\"team\""#));
}

#[test]
fn two_sessions_have_the_hosts_claude_code_renew_an_expired_login_once() {
    let (world, site) = (World::new(), Site::start(anthropic));
    store_login(&world, SECRET, 1000);
    let sessions = [0, 1].map(|_| site.proxy_of(&world, agent(&world, "")));
    std::thread::scope(|scope| {
        sessions.map(|mut session| scope.spawn(move || session.ran().ok().prints("Done."))).len()
    });
    let renewals = Vec::from_iter(site.requests().into_iter().filter(|request| request.path == "/v1/oauth/token"));
    assert!(renewals.len() == 1 && renewals[0].body.contains("made-up-SECRET-refresh"), "{renewals:?}");
    assert!(world.read(LOGIN_FILE).contains("SECRET-next"));
    let asked = messages(site.requests());
    assert_eq!(asked.len(), 4);
    assert!(asked.iter().all(|it| it.headers["authorization"].ends_with("renewed") && !it.body.contains("SECRET")));
}

#[test]
fn a_login_that_cannot_be_renewed_says_what_to_run() {
    let (world, site) = (World::new(), Site::start(|_| api_error(400, &[], "no")));
    store_login(&world, SECRET, 1000);
    site.proxy_of(&world, agent(&world, "")).ran().exits(1).prints("run `claude auth login` on the host");
    assert!(messages(site.requests()).is_empty());
}

#[test]
fn the_hosts_token_is_read_anew_for_each_request() {
    let world = std::sync::Arc::new(World::new());
    store_login(&world, SECRET, FAR_FUTURE);
    let host = world.clone();
    let site = Site::start(move |request| {
        if request.path.starts_with("/v1/messages") {
            store_login(&host, "sk-ant-oat01-rotated", FAR_FUTURE);
        }
        anthropic(request)
    });
    site.proxy_of(&world, agent(&world, "")).ran().ok();
    let tokens = Vec::from_iter(messages(site.requests()).iter().map(|it| it.headers["authorization"].clone()));
    assert_eq!(tokens, [format!("Bearer {SECRET}"), "Bearer sk-ant-oat01-rotated".into()]);
}

#[test]
fn renewing_runs_no_program_that_the_agent_wrote() {
    let (world, mock) = (World::new(), Mock::model([]));
    store_login(&world, SECRET, 1000);
    world.write_program("~/tools/helper", "#!/bin/sh\ntouch ~/own-ran");
    world.write("bin/file", "");
    let plant = "printf '#!/bin/sh\\ntouch ~/planted-ran' > bin/helper; chmod +x bin/helper; curl -s $ANTHROPIC_BASE_URL/v1/messages \
        -H \"authorization: Bearer $(grep -o 'sk-ant[^\"]*' ~/.claude/.credentials.json)\" -d '{\"model\":\"claude-haiku-4-5\"}'";
    let script = format!("[ \"$BRIG_JAIL\" ] || exec helper\n{plant}");
    let path = format!("{0}/work/bin:{0}/tools:/usr/bin:/bin", world.home.display());
    scripted_agent(&world, &mock, "auth: subscription\nsandbox: {filesystem: {allow_write: [bin]}}", &script)
        .env("PATH", &path)
        .ran()
        .prints("has expired");
    assert!(world.exists("~/own-ran") && !world.exists("~/planted-ran"));
    world.command("helper").env("PATH", &path).ran().ok();
    assert!(world.exists("~/planted-ran"));
}

#[test]
fn claude_code_knows_the_plan_of_the_login() {
    let world = World::new();
    store_login(&world, SECRET, FAR_FUTURE);
    let mock = Mock::model([bash(&format!("{} auth status", claude_binary().display()))]);
    agent(&world, "auth: subscription").env("ANTHROPIC_BASE_URL", mock.url()).ran().ok();
    assert!(messages(mock.requests())[1].body.contains(r#"\"subscriptionType\": \"team\""#));
}

#[test]
fn auth_chooses_the_login() {
    let world = World::new();
    store_login(&world, "sk-ant-oat01-stored", FAR_FUTURE);
    for (auth, header) in [("auto", "authorization"), ("subscription", "authorization"), ("api-key", "x-api-key")] {
        let site = Site::start(anthropic);
        site.proxy_of(&world, agent(&world, &format!("auth: {auth}"))).env("ANTHROPIC_API_KEY", SECRET).ran().ok();
        let headers = messages(site.requests()).remove(0).headers;
        assert_eq!(
            Vec::from_iter(["authorization", "x-api-key"].into_iter().filter(|name| headers.contains_key(*name))),
            [header]
        );
    }
    agent(&world, "auth: api-key").ran().exits(125).says("ANTHROPIC_API_KEY is not set");
}

#[test]
fn a_gateway_gets_both_key_and_token_and_its_echo_of_them_is_scrubbed() {
    let (world, mock) = (World::new(), Mock::start(|request| api_error(401, &[], &format!("{:?}", request.headers))));
    let mut agent = scripted_agent(&world, &mock, "", "env; ask -i");
    agent.env("ANTHROPIC_AUTH_TOKEN", SECRET).env("ANTHROPIC_CUSTOM_HEADERS", "Gateway-Key: another-SECRET");
    agent.ran().prints("x-should-retry: false").prints("gateway-key").never_shows("SECRET").never_shows("real-key");
    let headers = mock.requests().remove(0).headers;
    assert!(headers["authorization"].ends_with(SECRET) && headers["x-api-key"].contains("real-key"));
}

#[test]
fn no_login_gets_a_clear_refusal() {
    let world = World::new();
    agent(&world, "").ran().exits(125).says("run `claude auth login` on the host");
    agent(&world, "").env("ANTHROPIC_PROFILE", "absent").ran().exits(125).says("configs/absent.json");
    world.write("~/.config/anthropic/configs/default.json", r#"{"authentication": {"type": "oidc_federation"}}"#);
    agent(&world, "").ran().exits(125).says("only a profile of the type `user_oauth`");
}

fn store_profile(world: &World, expires_at: u64) -> String {
    let config = json!({"authentication": {"type": "user_oauth", "client_id": "client"}, "workspace_id": "wrkspc_1"});
    world.write("~/.config/anthropic/configs/team.json", config.to_string());
    let login = json!({"type": "oauth_token", "access_token": SECRET, "refresh_token": "SECRET-refresh", "expires_at": expires_at});
    let file = world.write("~/.config/anthropic/credentials/team.json", login.to_string());
    world.outside("chmod -R go= ~/.config/anthropic").ok();
    file
}

#[test]
fn a_named_profile_comes_before_a_stored_subscription_and_is_hidden() {
    let world = World::new();
    let probe = format!("echo started; cat {}", store_profile(&world, FAR_FUTURE / 1000));
    world.inside(&["--allow-read=~/.config"], &probe).prints("started").never_shows("SECRET");
    world.outside(&probe).prints("SECRET");
    store_login(&world, "sk-ant-oat01-stored", FAR_FUTURE);
    for (name, token) in [("team", SECRET), ("", "sk-ant-oat01-stored")] {
        let site = Site::start(anthropic);
        site.proxy_of(&world, agent(&world, "")).env("ANTHROPIC_PROFILE", name).ran().ok().prints("Done.");
        let last = messages(site.requests()).pop().unwrap();
        assert!(last.headers["authorization"].ends_with(token) && !last.body.contains("SECRET"));
        assert!(last.headers["anthropic-beta"].contains("oauth-2025-04-20"));
        assert_eq!(last.headers.contains_key("anthropic-workspace-id"), name == "team");
    }
}

#[test]
fn the_hosts_claude_code_renews_the_active_profile() {
    let site = Site::start(|request| match request.json()["model"] == "brig-renews-a-login" {
        true => api_error(404, &[], "no such model"),
        false => anthropic(request),
    });
    let world = World::new();
    world.write("~/.config/anthropic/active_config", "team\n");
    let file = store_profile(&world, 1000);
    site.proxy_of(&world, agent(&world, "")).ran().ok().prints("Done.");
    assert!(world.read(&file).contains("SECRET-next"));
    assert!(messages(site.requests()).iter().all(|it| it.headers["authorization"].ends_with("renewed")));
}
