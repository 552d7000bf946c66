//! Vertex.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use super::{Variables, completes, form, install, model, probing, refuses, token_reply};
use crate::harness::mock::{Mock, reply};
use crate::harness::{Run, World};

const MODELS: &str = "/projects/shop/locations/europe-west1/publishers/anthropic/models";
const USERS_FILE: &str = "~/.config/gcloud/application_default_credentials.json";

fn on_vertex(mock: &Mock) -> Variables {
    let fixed =
        [("CLAUDE_CODE_USE_VERTEX", "1"), ("ANTHROPIC_VERTEX_PROJECT_ID", "shop"), ("CLOUD_ML_REGION", "europe-west1")];
    fixed
        .map(|(name, value)| (name, value.into()))
        .into_iter()
        .chain([("ANTHROPIC_VERTEX_BASE_URL", mock.url() + "/v1")])
        .collect()
}

fn store_user(world: &World, tokens: &Mock) {
    let login = json!({"type": "authorized_user", "client_id": "id", "client_secret": "SECRET-client",
        "refresh_token": "1//SECRET+refresh&more", "quota_project_id": "quota", "token_uri": tokens.url()});
    world.write(USERS_FILE, login.to_string());
}

fn ask_twice(world: &World, variables: &Variables) -> crate::harness::Ran {
    probing(world, variables, "", &format!("for n in 1 2; do post {MODELS}/claude-haiku-4-5:rawPredict {{}}; done"))
        .ran()
}

#[test]
fn a_session_with_a_service_accounts_key() {
    let (world, mock, tokens) = (World::new(), Mock::start(model), Mock::start(|_| token_reply("SECRET-token", 3600)));
    let key = world.outside("openssl genpkey -algorithm RSA | tee ~/key.pem").ok().stdout;
    let account = json!({"type": "service_account", "client_email": "a@example.com", "private_key": key,
        "project_id": "shop", "token_uri": tokens.url()});
    let mut variables = on_vertex(&mock);
    variables[1] = ("GOOGLE_APPLICATION_CREDENTIALS", world.write("~/keys/account.json", account.to_string()));
    variables.push(("VERTEX_REGION_CLAUDE_HAIKU_4_5", "us-east5".into()));
    for request in completes(&world, &mock, &variables) {
        let haiku = format!("/v1{}/claude-haiku-4-5@20251001:", MODELS.replace("europe-west1", "us-east5"));
        assert!(request.path.starts_with(&haiku), "{}", request.path);
        assert_eq!(request.headers["authorization"], "Bearer SECRET-token");
        assert!(request.json()["anthropic_version"] == "vertex-2023-10-16" && request.json()["model"].is_null());
    }

    let [asked] = &tokens.requests()[..] else { panic!("the token was not kept") };
    let form = form(asked);
    assert_eq!(form["grant_type"], "urn:ietf:params:oauth:grant-type:jwt-bearer");
    let (signed, signature) = form["assertion"].rsplit_once('.').unwrap();
    let claims: Value = serde_json::from_slice(&BASE64.decode(signed.split_once('.').unwrap().1).unwrap()).unwrap();
    assert!(claims["iss"] == "a@example.com" && claims["aud"] == tokens.url(), "{claims}");
    world.write("~/signature", BASE64.decode(signature).unwrap());
    world
        .outside(&format!("printf %s {signed} | openssl dgst -sha256 -prverify ~/key.pem -signature ~/signature"))
        .ok();

    let reader = || world.jail(&["--allow-read=~/keys"], &format!("echo started; cat {}", variables[1].1));
    reader().ran().prints("PRIVATE KEY");
    reader().envs(variables.clone()).ran().prints("started").never_shows("PRIVATE KEY");
}

#[test]
fn a_users_token_is_renewed_when_it_is_about_to_expire() {
    let (world, mock, tokens) = (World::new(), Mock::start(model), Mock::start(|_| token_reply("SECRET-token", 30)));
    store_user(&world, &tokens);
    ask_twice(&world, &on_vertex(&mock)).prints("=200");
    let (asked, headers) = (tokens.requests(), mock.requests().remove(1).headers);
    assert!(asked.len() == 2 && form(&asked[1])["refresh_token"] == "1//SECRET+refresh&more");
    assert_eq!([&headers["authorization"], &headers["x-goog-user-project"]], ["Bearer SECRET-token", "quota"]);
}

#[test]
fn a_revoked_login_says_what_to_run() {
    let (world, mock) = (World::new(), Mock::start(model));
    let tokens =
        Mock::start(|it| reply(400, &[], &json!({"error": "invalid_grant", "error_description": it.body}).to_string()));
    store_user(&world, &tokens);
    let ran = ask_twice(&world, &on_vertex(&mock));
    ran.prints("(400 invalid_grant); run `gcloud auth application-default login`").never_shows("SECRET");
    assert!(mock.requests().is_empty());
}

#[test]
fn gcloud_is_asked_for_any_other_login() {
    let (world, mock) = (World::new(), Mock::start(model));
    let variables = [on_vertex(&mock), vec![install(&world, "gcloud", "echo SECRET-printed")]].concat();
    ask_twice(&world, &variables).prints("=200");
    world.write(USERS_FILE, r#"{"type": "impersonated_service_account"}"#);
    ask_twice(&world, &variables).prints("=200");
    assert_eq!(world.read("~/calls"), "auth print-access-token\nauth application-default print-access-token\n");
    assert!(mock.requests().iter().all(|request| request.headers["authorization"] == "Bearer SECRET-printed"));
}

#[test]
fn only_the_users_own_project_and_region_are_reached() {
    let mock = Mock::start(model);
    let others = [("shop", "other"), ("europe-west1", "global"), ("anthropic", "google")];
    let others =
        others.map(|(own, other)| format!("post {}/claude-a:rawPredict {{}}\n", MODELS.replace(own, other))).concat();
    let probes = format!(
        r#"{others}post {MODELS}/claude-a:predict {{}}
        post {MODELS}/..%2Fa:rawPredict {{}}
        post /v1/messages {{}}
        post {MODELS}/claude-a:streamRawPredict '{{"mcp_servers":[]}}'
        post {MODELS}/count-tokens:rawPredict '{{"messages":[{{"source":{{"type":"url"}}}}]}}'"#
    );
    let variables = [on_vertex(&mock), vec![("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1".into())]].concat();
    refuses(
        &mock,
        &variables,
        &probes,
        &format!("post {MODELS}/count-tokens:rawPredict {{}} -H 'x-goog-user-project: other'"),
    );
    let headers = mock.requests().remove(0).headers;
    assert!(!headers.contains_key("x-goog-user-project") && !headers.contains_key("authorization"));
}
