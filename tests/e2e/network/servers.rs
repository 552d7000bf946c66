//! A test's own servers: raw TCP, and a web site that also speaks TLS and plays a company's proxy.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::harness::World;
use crate::harness::mock::{Reply, Request, reply};

const NAMES: &str = "allowed.test sub.allowed.test other.test service.test web.test far.test api.anthropic.com platform.claude.com \
    api.openai.com chatgpt.com";

/// A company's root certificate, and a server's side of TLS that it vouches for.
static COMPANY: LazyLock<(String, Arc<ServerConfig>)> = LazyLock::new(|| {
    let mut root = CertificateParams::default();
    root.distinguished_name.push(DnType::CommonName, "A test's company");
    (root.is_ca, root.key_usages) = (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let mut leaf = CertificateParams::new(Vec::from_iter(NAMES.split(' ').map(String::from))).unwrap();
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().unwrap();
    let chain = vec![leaf.signed_by(&key, &root).unwrap().der().clone()];
    let config = ServerConfig::builder_with_provider(brig::net::crypto().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    (root.pem(), config.unwrap().into())
});

/// Stores the company's certificate in HOME, and names it in the variables that each tool reads.
pub fn trusting(world: &World, mut command: Command) -> Command {
    let file = world.write("~/company ca.pem", &COMPANY.0);
    command.envs(brig::net::CA_VARIABLES.map(|name| (name, &file)));
    command
}

/// Serves each connection in a thread of its own, and returns the port.
pub fn listen(address: &str, serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind(address).unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(stream));
        }
    });
    port
}

/// Sends back all that it got, but only once the client has finished.
pub fn echo_at_end(address: &str) -> u16 {
    listen(address, |mut stream| {
        let mut bytes = Vec::new();
        let _ = stream.read_to_end(&mut bytes).and_then(|_| stream.write_all(&bytes));
        let _ = stream.shutdown(Shutdown::Write);
    })
}

pub fn reset(stream: TcpStream) {
    let at_once = nix::libc::linger { l_onoff: 1, l_linger: 0 };
    nix::sys::socket::setsockopt(&stream, nix::sys::socket::sockopt::Linger, &at_once).unwrap();
}

/// Answers HTTP and HTTPS alike. Given a CONNECT, it goes on to play the host that was asked for.
pub struct Site {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

fn converse(mut stream: TcpStream, answer: &dyn Fn(Request) -> Reply) -> Option<()> {
    let mut first = [0];
    stream.peek(&mut first).ok()?;
    if brig::net::http::is_tls(first[0]) {
        let mut tls = StreamOwned::new(ServerConnection::new(COMPANY.1.clone()).ok()?, stream);
        let request = Request::read(&mut tls)?;
        tls.write_all(&answer(request)).ok()?;
        tls.conn.send_close_notify();
        return tls.flush().ok();
    }
    let request = Request::read(&stream)?;
    let is_tunnel = request.method == "CONNECT";
    stream.write_all(&answer(request)).ok()?;
    if is_tunnel { converse(stream, answer) } else { None }
}

impl Site {
    pub fn at(address: &str, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Site {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let seen = requests.clone();
        let answer = move |request: Request| {
            seen.lock().unwrap().push(request.clone());
            if request.method == "CONNECT" { b"HTTP/1.1 200 OK\r\n\r\n".into() } else { answer(&request) }
        };
        Site { port: listen(address, move |stream| _ = converse(stream, &answer)), requests }
    }

    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Site {
        Site::at("127.0.0.1:0", answer)
    }

    pub fn greeting(request: &Request) -> Reply {
        reply(200, &[], &format!("hello from {}\n", request.headers["host"]))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The method and target of each request so far.
    pub fn lines(&self) -> Vec<String> {
        self.requests().iter().map(|request| format!("{} {}", request.method, request.path)).collect()
    }

    /// Makes this the company's proxy for a command, with a login.
    pub fn proxy_of(&self, world: &World, command: Command) -> Command {
        let mut command = trusting(world, command);
        let url = format!("http://staff:made%40up@127.0.0.1:{}", self.port);
        command.env("HTTPS_PROXY", &url).env("http_proxy", &url);
        command
    }
}
