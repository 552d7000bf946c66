//! An API that is slow, breaks off, or is not there.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{agent, logged_costs, scripted_agent};
use crate::harness::mock::{Mock, Request, api_error, reply};
use crate::harness::{Ran, Run, World, eventually};
use crate::network::audit;
use crate::network::servers::{Site, listen, reset};

const START: &str = "data: {\"type\":\"message_start\",\"message\":{\"model\":\"claude-haiku-4-5\",\"usage\":{\"input_tokens\":1000}}}\n\n";

/// Runs `script` against an API that sends its first event and `then` does something with the connection.
fn after_first_event(world: &World, script: &str, then: impl Fn(TcpStream) + Send + Sync + 'static) -> Ran {
    let port = listen("127.0.0.1:0", move |mut stream| {
        Request::read(&stream);
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
        write!(stream, "{head}{:x}\r\n{START}\r\n", START.len()).unwrap();
        then(stream);
    });
    scripted_agent(world, &Mock::model([]), "max_budget_usd: 1", script)
        .env("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{port}"))
        .ran()
}

#[test]
fn a_chunk_is_never_held_back_and_a_cut_is_passed_on_and_charged() {
    for cut in [drop, reset] {
        let world = World::new();
        // A file that is open for writing does not land, so the server looks at a copy of it.
        let script = "ask -N -o out & until [ -s out ]; do sleep 0.01; done; cp out seen; wait $!";
        let (seen, (sender, arrived)) = (world.path("seen"), std::sync::mpsc::channel());
        let ran = after_first_event(&world, script, move |stream| {
            eventually("the event reaches the jail", || std::fs::read_to_string(&seen).is_ok_and(|text| text == START));
            sender.send(()).unwrap();
            cut(stream);
        });
        assert!(arrived.try_recv().is_ok(), "the event was held back until the stream ended");
        assert!([18, 56].contains(&ran.code) && world.read("out") == START, "{ran:#?}");
        assert_eq!(logged_costs(&world), [0.001]);
    }
}

#[test]
fn hanging_up_on_a_stalled_api_is_charged_and_frees_its_place() {
    let world = World::new();
    let script = r#"for n in $(seq 20); do
        curl -sSN -m 20 -o out$n -d {} -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/messages &
        until [ -s out$n ]; do kill -0 $! || exit; sleep 0.01; done; kill $!; done"#;
    after_first_event(&world, script, |mut stream| _ = stream.read(&mut [0])).never_shows("timed out");
    assert_eq!(logged_costs(&world), [0.001; 20]);
}

#[test]
fn errors_are_logged_and_free_and_a_redirect_is_not_followed() {
    let elsewhere = Mock::model([]);
    let location = format!("location: {}/v1/messages", elsewhere.url());
    for (status, answer) in [(502, api_error(502, &[], "down")), (307, reply(307, &[&location], ""))] {
        let (world, mock) = (World::new(), Mock::start(move |_| answer.clone()));
        scripted_agent(&world, &mock, "", "ask").ran().prints(&format!("={status}"));
        assert!(audit(&world)[0]["status"] == status && logged_costs(&world).is_empty());
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn an_api_that_resets_every_connection_ends_the_turn_with_its_name() {
    let (world, port) = (World::new(), listen("127.0.0.1:0", reset));
    let mut agent = Mock::model([]).upstream_of(agent(&world, ""));
    let ran = agent.env("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{port}")).ran();
    ran.exits(1).prints(&format!("cannot reach the model's API at 127.0.0.1:{port}"));
    assert!(audit(&world).len() <= 6);
}

#[test]
fn the_key_goes_to_no_server_whose_certificate_is_not_trusted() {
    let (world, site) = (World::new(), Site::start(|request| request.answer("Done.")));
    let mut agent = scripted_agent(&world, &Mock::model([]), "", "ask");
    agent
        .env("ANTHROPIC_BASE_URL", format!("https://allowed.test:{}", site.port))
        .ran()
        .prints("certificate")
        .prints("=502");
    assert!(site.requests().is_empty());
    crate::network::servers::trusting(&world, agent).ran().prints("=200");
}
