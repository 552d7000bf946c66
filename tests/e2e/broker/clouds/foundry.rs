//! Foundry.

use super::{Variables, completes, form, install, model, probing, refuses, token_reply};
use crate::harness::mock::Mock;
use crate::harness::{Run, World};

fn on_foundry(mock: &Mock, login: &[(&'static str, String)]) -> Variables {
    [&[("CLAUDE_CODE_USE_FOUNDRY", "1".into()), ("ANTHROPIC_FOUNDRY_BASE_URL", mock.url() + "/anthropic")], login]
        .concat()
}

/// The header with which two requests arrive.
fn authorization(world: &World, login: &[(&'static str, String)]) -> String {
    let mock = Mock::start(model);
    probing(world, &on_foundry(&mock, login), "", "post /v1/messages {}; post /v1/messages {}").ran().prints("=200");
    mock.requests().remove(1).headers["authorization"].clone()
}

#[test]
fn a_session_with_an_api_key() {
    let (world, mock) = (World::new(), Mock::start(model));
    for request in completes(&world, &mock, &on_foundry(&mock, &[("ANTHROPIC_FOUNDRY_API_KEY", "SECRET-key".into())])) {
        assert!(request.path.starts_with("/anthropic/v1/messages") && request.headers["x-api-key"] == "SECRET-key");
        assert!(!request.headers.contains_key("authorization"));
    }
}

#[test]
fn a_token_comes_from_its_variable_a_client_secret_or_az() {
    let (world, tokens) = (World::new(), Mock::start(|_| token_reply("SECRET-granted", 3600)));
    let mut login =
        vec![install(&world, "az", r#"echo '{"accessToken": "SECRET-printed", "expires_on": 4000000000}'"#)];
    assert_eq!(authorization(&world, &login), "Bearer SECRET-printed");

    let secret = [("AZURE_TENANT_ID", "tenant"), ("AZURE_CLIENT_ID", "client"), ("AZURE_CLIENT_SECRET", "SECRET~a+b")];
    login.extend(
        secret.map(|(name, value)| (name, value.into())).into_iter().chain([("AZURE_AUTHORITY_HOST", tokens.url())]),
    );
    assert_eq!(authorization(&world, &login), "Bearer SECRET-granted");

    login.push(("ANTHROPIC_FOUNDRY_AUTH_TOKEN", "SECRET-given".into()));
    assert_eq!(authorization(&world, &login), "Bearer SECRET-given");

    let [asked] = &tokens.requests()[..] else { panic!("the token was not kept") };
    assert_eq!([&asked.path, &form(asked)["client_secret"]], ["/tenant/oauth2/v2.0/token", "SECRET~a+b"]);
    assert_eq!(form(asked)["scope"], "https://cognitiveservices.azure.com/.default");
    assert_eq!(
        world.read("~/calls"),
        "account get-access-token --output=json --resource https://cognitiveservices.azure.com\n"
    );
}

#[test]
fn only_messages_arrive() {
    let mock = Mock::start(model);
    let probes = r#"post /v1/files {}
        post /api/oauth/profile '' -G
        post /../openai/v1/responses {}
        post /v1/messages '{"container":"c"}'"#;
    let variables = on_foundry(&mock, &[("ANTHROPIC_FOUNDRY_API_KEY", "SECRET-key".into())]);
    refuses(&mock, &variables, probes, "post /v1/messages/count_tokens {}");
}
