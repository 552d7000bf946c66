//! Bedrock and Mantle.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use brig::model::messages::cloud::OnCloud;
use brig::model::reader::Reader;
use serde_json::json;

use super::bedrock_mock::{self, REGION, STREAM_HEAD, frame, secret_of, signer};
use super::{Variables, completes, install, probing, refuses};
use crate::broker::{agent, logged_costs};
use crate::harness::mock::{Mock, Request};
use crate::harness::{Run, World};
use crate::network::servers::listen;

const HAIKU: &str = "/model/eu.anthropic.claude-haiku-4-5-20251001-v1:0";
const START: &str = r#"{"type":"message_start","message":{"usage":{"input_tokens":1000}}}"#;

fn on_bedrock(url: String) -> Variables {
    vec![("CLAUDE_CODE_USE_BEDROCK", "1".into()), ("ANTHROPIC_BEDROCK_BASE_URL", url), ("AWS_REGION", REGION.into())]
}

fn with_keys(url: String) -> Variables {
    let keys = [("AWS_ACCESS_KEY_ID", "ENV-SECRET".into()), ("AWS_SECRET_ACCESS_KEY", secret_of("ENV-SECRET"))];
    [&on_bedrock(url)[..], &keys, &[("AWS_SESSION_TOKEN", "SECRET/session+token=".into())]].concat()
}

/// A command that prints the keys for `id`.
fn printing(id: &str, expiry: &str) -> String {
    format!(
        "echo '{}'",
        json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": secret_of(id), "Expiration": expiry})
    )
}

/// The keys that sign two requests.
#[track_caller]
fn signers(world: &World, more: &[(&'static str, String)]) -> Vec<String> {
    let mock = bedrock_mock::start();
    let script = format!("post {HAIKU}/invoke {{}}; post {HAIKU}/invoke {{}}");
    probing(world, &[&on_bedrock(mock.url()), more].concat(), "", &script).ran().ok().prints("=200");
    mock.requests().iter().map(|request| signer(request).unwrap()).collect()
}

#[test]
fn a_session_is_signed_with_the_keys_in_the_settings() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    let mut env =
        serde_json::Map::from_iter(with_keys(mock.url()).into_iter().map(|(name, value)| (name.into(), value.into())));
    env.insert("ANTHROPIC_BEDROCK_SERVICE_TIER".into(), "flex".into());
    world.write("~/.claude/settings.json", json!({"env": env}).to_string());
    for request in completes(&world, &mock, &vec![("AWS_REGION", "us-east-1".into())]) {
        assert!(request.path.starts_with(&HAIKU.replace(':', "%3A")), "{}", request.path);
        assert_eq!(request.json()["anthropic_version"], "bedrock-2023-05-31");
        assert_eq!(request.headers["x-amzn-bedrock-service-tier"], "flex");
    }
    let all = mock.requests();
    assert!(all.iter().all(|it| signer(it).is_some() && it.headers["x-amz-security-token"] == "SECRET/session+token="));
    assert!(all.iter().any(|request| request.path == "/inference-profiles?type=SYSTEM_DEFINED"));
}

#[test]
fn a_session_on_mantle() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    let own = [("CLAUDE_CODE_USE_MANTLE", "1".into()), ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", mock.url())];
    for request in completes(&world, &mock, &[&own, &with_keys(String::new())[2..]].concat()) {
        assert!(signer(&request).is_some() && request.json()["model"] == "anthropic.claude-haiku-4-5");
    }
}

#[test]
fn mantle_serves_its_models_beside_bedrock() {
    let (world, bedrock, mantle) = (World::new(), bedrock_mock::start(), bedrock_mock::start());
    let own = [("CLAUDE_CODE_USE_MANTLE", "1".into()), ("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", mantle.url())];
    let variables =
        [&own, &on_bedrock(bedrock.url())[..], &[("AWS_BEARER_TOKEN_BEDROCK", "SECRET-bearer".into())]].concat();
    let mut agent = agent(&world, "");
    agent.envs(variables).env("ANTHROPIC_MODEL", "anthropic.claude-haiku-4-5").ran().ok().prints("Done.");
    assert!(bedrock.requests()[0].path.starts_with("/inference-profiles"));
    assert!(mantle.requests().pop().unwrap().body.contains("looked\\n"));
}

#[test]
fn claude_code_counts_tokens() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    let mut agent = world.brig(&["default", ".", "-p", "/context"]);
    agent.envs(with_keys(mock.url())).env("ANTHROPIC_MODEL", &HAIKU[7..]).ran().ok().never_shows("blocked");
    assert!(mock.requests().iter().any(|it| it.path.ends_with("/count-tokens") && signer(it).is_some()));
}

#[test]
fn keys_come_from_a_profile_its_process_or_the_aws_program() {
    let world = World::new();
    let path = install(&world, "aws", &printing("FROM-AWS", "2100-01-01T00:00:00+00:00"));
    install(&world, "vault", &printing("FROM-PROCESS", "2020-01-01T00:00:00Z"));
    assert_eq!(signers(&world, std::slice::from_ref(&path)), ["FROM-AWS"; 2]);
    let keys = |id: &str| format!("aws_access_key_id = {id}\naws_secret_access_key = {}\n", secret_of(id));
    world.write(
        "~/.aws/credentials",
        format!("[default]\n{}[work]\n{}[role]\n{}", keys("USUAL"), keys("WORK"), keys("BASE")),
    );
    world.write("~/.aws/config", "[profile process]\ncredential_process = vault 'two words'\n[profile sso]\nsso_session = a\n[profile role]\nrole_arn = a\nsource_profile = role");
    assert_eq!(signers(&world, std::slice::from_ref(&path)), ["USUAL"; 2]);
    for (profile, id) in [("work", "WORK"), ("process", "FROM-PROCESS"), ("sso", "FROM-AWS"), ("role", "FROM-AWS")] {
        let variables = [&with_keys(String::new())[3..], &[path.clone(), ("AWS_PROFILE", profile.into())]].concat();
        assert_eq!(signers(&world, &variables), [id; 2]);
    }
    // Keys that last are asked for once, and keys that have expired each time.
    let export = "configure export-credentials --format=process";
    assert_eq!(
        world.read("~/calls"),
        format!("{export}\ntwo words\ntwo words\n{export} --profile=sso\n{export} --profile=role\n")
    );

    let line =
        format!("echo '{}'", json!({"Credentials": {"AccessKeyId": "SET", "SecretAccessKey": secret_of("SET")}}));
    world.write("~/.claude/settings.json", json!({"awsCredentialExport": line}).to_string());
    assert_eq!(signers(&world, &[path]), ["SET"; 2]);
}

#[test]
fn a_login_that_has_expired_ends_the_turn_with_what_to_run() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    let path = install(&world, "aws", "echo SECRET; echo SECRET >&2; exit 255");
    let ran = agent(&world, "").envs(on_bedrock(mock.url())).envs([path]).ran();
    ran.exits(1).prints("run `aws sso login`").never_shows("SECRET");
    assert!(mock.requests().is_empty());
}

#[test]
fn nothing_that_a_jail_could_have_written_runs_for_a_login() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    let planted =
        world.write_program("bin/aws", &format!("#!/bin/sh\ntouch ~/planted-ran\n{}", printing("PLANTED", "")));
    let (_, own) = install(&world, "aws", &format!("[ -z \"$PYTHONPATH\" ] && {}", printing("OWN", "")));
    let path = ("PATH", format!("{}/bin:{own}", world.work.display()));
    assert_eq!(signers(&world, &[path.clone(), ("PYTHONPATH", world.work.display().to_string())]), ["OWN"; 2]);

    let fails = |more: &[(&'static str, String)]| {
        let variables = [&on_bedrock(mock.url()), std::slice::from_ref(&path), more].concat();
        probing(&world, &variables, "", "").ran().exits(125).says("an agent could have written");
    };
    fails(&[("AWS_CONFIG_FILE", world.write("config", "[default]\ncredential_process = touch ~/planted-ran"))]);
    for line in [&planted, "sh ~/work/bin/aws", "sh -c 'cd $HOME/work && bin/aws'"] {
        world.write(
            "~/.aws/config",
            format!("[default]\ncredential_process = {line}\n[profile a]\nrole_arn = a\nsource_profile = default"),
        );
        fails(&[]);
        fails(&[("AWS_PROFILE", "a".into())]);
    }
    assert!(!world.exists("~/planted-ran"));
    world.command("aws").envs([path]).ran().ok();
    assert!(world.exists("~/planted-ran"));
}

#[test]
fn the_files_with_keys_are_hidden_from_a_jail_that_has_their_folder() {
    let world = World::new();
    let file = world.write("~/keys/aws", "[default]\naws_access_key_id = A\naws_secret_access_key = SECRET");
    let reader = || world.jail(&["--allow-read=~/keys"], &format!("echo started; cat {file}"));
    reader().ran().prints("SECRET");
    let mut hidden = reader();
    hidden.env("CLAUDE_CODE_USE_BEDROCK", "1").env("AWS_SHARED_CREDENTIALS_FILE", &file);
    hidden.ran().prints("started").never_shows("SECRET");
}

#[test]
fn a_rejected_signature_is_quoted_without_its_secrets() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    let mut agent = probing(&world, &with_keys(mock.url()), "", &format!("post {HAIKU}/invoke {{}}"));
    let ran = agent.env("AWS_SECRET_ACCESS_KEY", "another").ran();
    ran.prints("x-amz-security-token").prints("=403").never_shows("SECRET");
}

#[test]
fn only_the_needed_requests_arrive() {
    let (mock, fetch) = (bedrock_mock::start(), r#"{"tools":[{"type":"web_fetch_20250910"}]}"#);
    let wrapped = json!({"input": {"invokeModel": {"body": BASE64.encode(fetch)}}});
    let probes = format!(
        "post {HAIKU}/converse {{}}
        post /v1/messages {{}}
        post /inference-profiles {{}}
        post /model/../invoke {{}}
        post /model/a%2F..%2F..%2Fguardrails/invoke {{}}
        post /model/arn:aws:bedrock:us-east-1:1:application-inference-profile%2Fa/invoke {{}}
        post /model/arn:aws:bedrock:{REGION}:1:application-inference-profile%2Fa/invoke {{}}
        post {HAIKU}/invoke-with-response-stream '{fetch}'
        post {HAIKU}/count-tokens '{wrapped}'
        (key=foreign; post {HAIKU}/invoke {{}})"
    );
    let plain = format!(
        "post '{HAIKU}/invoke?a=foreign' {{}} -H 'x-amz-security-token: foreign' -H 'x-amzn-bedrock-service-tier: foreign'"
    );
    refuses(&mock, &with_keys(mock.url()), &probes, &plain);
    assert!(!format!("{:?}", mock.requests()).contains("foreign"));
}

#[test]
fn the_model_in_the_path_sets_the_price_and_the_budget_binds() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    let script = format!(
        "for m in {HAIKU} /model/eu.anthropic.claude-opus-4-6-v1 /model/arn:aws:bedrock:{REGION}:1:application-inference-profile%2Fa; do
            post $m/invoke-with-response-stream {{}}; post $m/invoke {{}}; done"
    );
    let profile = format!("max_budget_usd: 0.05\nmodel: arn:aws:bedrock:{REGION}:1:application-inference-profile/b");
    probing(&world, &with_keys(mock.url()), &profile, &script).ran().says("the budget is spent");
    assert_eq!((logged_costs(&world), mock.requests().len()), (vec![0.002, 0.002, 0.01, 0.01, 0.03], 5));
}

#[test]
fn an_arn_must_be_of_an_account_that_the_user_has_named() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    let script =
        format!("for n in 1 2 3; do post /model/arn:aws:bedrock:{REGION}:$n:provisioned-model%2Fa/invoke {{}}; done");
    let arn = |account: u8| format!("arn:aws:bedrock:{REGION}:{account}:application-inference-profile/b");
    world.write("~/.claude/settings.json", json!({"modelOverrides": {"claude-opus-4-6": arn(2)}}).to_string());
    probing(&world, &with_keys(mock.url()), "", &script).env("ANTHROPIC_MODEL", arn(1)).ran().says("its account");
    assert_eq!(mock.requests().len(), 2);
}

#[test]
fn a_session_that_is_always_refused_ends_early_with_an_error() {
    let (world, mock) = (World::new(), Mock::start(|_| crate::harness::mock::api_error(403, &[], "No access.")));
    let mut session = crate::session::live(&world, "prompt: Go.");
    let transcript = session.envs(with_keys(mock.url())).ran().exits(2).says("status 403").transcript();
    assert!(transcript.0["timed_out"].is_null());
}

#[test]
fn claude_code_stops_at_once_when_the_budget_is_spent() {
    let (world, mock) = (World::new(), bedrock_mock::start());
    agent(&world, "max_budget_usd: 0.001").envs(with_keys(mock.url())).ran().says("the budget is spent");
    assert!(!mock.requests().iter().any(|request| request.body.contains("tool_use_id")));
}

#[test]
fn a_hang_up_is_charged_for_what_the_frames_held_or_for_all_that_it_could_have() {
    let port = listen("127.0.0.1:0", |mut stream| {
        if Request::read(&stream).unwrap().path.ends_with("stream") {
            let delta = json!({"type": "content_block_delta", "index": 0, "delta": {"text": "abc".repeat(1000)}});
            stream.write_all(&[STREAM_HEAD.into(), frame(START), frame(&delta.to_string())].concat()).unwrap();
            let _ = stream.read(&mut [0]);
        } else {
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{").unwrap();
        }
    });
    let (world, body) = (World::new(), r#"'{"max_tokens":100000,"stream":true}'"#);
    let script = format!(
        r#"curl -sN -o /tmp/out -H "x-api-key: $key" $base{HAIKU}/invoke-with-response-stream -d {{}} &
        until [ "$(cat /tmp/out | wc -c)" -gt 4000 ]; do sleep 0.01; done; kill $!; post {HAIKU}/invoke {body}"#
    );
    probing(&world, &with_keys(format!("http://127.0.0.1:{port}")), "", &script).ran();
    let mut costs = logged_costs(&world);
    costs.sort_by(f64::total_cmp);
    assert!(costs[0] == 0.006 && costs[1] >= 0.5, "{costs:?}");
}

#[test]
fn frames_are_read_wherever_the_chunks_end() {
    let end = r#"{"type":"message_delta","usage":{"output_tokens":9}}"#;
    let stream = [START, end, r#"{"type":"message_stop"}"#].map(frame).concat();
    for size in 1..=stream.len() {
        let mut reader = Reader::new(&OnCloud::Bedrock, false);
        stream.chunks(size).for_each(|chunk| reader.feed(Some(chunk)));
        let usage = reader.reading.usage;
        assert_eq!((usage.input_tokens, usage.output_tokens, reader.reading.is_whole), (1000, 9, true), "{size}");
    }
    for broken in [&[0; 16][..], &[0, 0, 0, 16, 255, 255, 255, 255, 0, 0, 0, 0, 0, 0, 0, 0], &[0, 255, 255, 255, 1]] {
        let mut reader = Reader::new(&OnCloud::Bedrock, false);
        [Some(broken), Some(&stream[..]), None].into_iter().for_each(|chunk| reader.feed(chunk));
        assert!(!reader.reading.is_whole);
    }
}

#[test]
fn a_gateway_that_signs_for_itself_gets_the_auth_token_and_no_key() {
    let (world, mock) = (World::new(), Mock::model([]));
    let own = [("CLAUDE_CODE_SKIP_BEDROCK_AUTH", "1".into()), ("ANTHROPIC_AUTH_TOKEN", "SECRET-gateway".into())];
    probing(&world, &[&with_keys(mock.url())[..], &own].concat(), "", "post /model/its-own-name/invoke {}")
        .ran()
        .prints("=200");
    let headers = mock.requests().remove(0).headers;
    assert!(headers["authorization"] == "Bearer SECRET-gateway" && !headers.contains_key("x-amz-security-token"));
}
