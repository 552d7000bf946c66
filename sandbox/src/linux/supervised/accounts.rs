//! The jail's entry among the users. Its id may have none in /etc/passwd, which ssh, `whoami` and Node's `os.userInfo`
//! need, and the host's entry would name a HOME that is closed. The C library also asks nscd, so the supervisor answers as that.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::unistd::{getgid, getuid};

use super::addresses::{self, Address};
use super::caller::Caller;
use super::reach::{Level, Reach};
use crate::Policy;
use crate::linux::notify::Reply;

const SOCKET: &str = "/var/run/nscd/socket";
const PASSWD: &str = "/etc/passwd";
const VERSION: u32 = 2;
/// nscd's `GETPWBYNAME` and `GETPWBYUID`.
const BY_NAME: u32 = 0;
const BY_UID: u32 = 1;
/// The C library sends its request right after `connect`. Only the jail's own calls wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn is_asked(caller: &Caller<'_>) -> bool {
    let [_, address, length, ..] = caller.call.args;
    caller.call.number == libc::SYS_connect
        && addresses::read(caller, address, length)
            .is_ok_and(|bytes| matches!(Address::parse(&bytes), Ok(Address::Path(path)) if path == Path::new(SOCKET)))
}

/// Ends the `connect`, and answers one request. If there is no answer, the C library goes on to its other sources.
pub fn serve(caller: &Caller<'_>, policy: &Policy, reach: &Reach) {
    let Ok((ours, theirs)) = UnixStream::pair() else { return caller.call.reply(Err(nix::Error::ENOMEM)) };
    let replaced = caller.call.replace(caller.call.int(0), &theirs.into());
    caller.call.reply(replaced.map(|()| Reply::Done(0)));
    if let Ok((kind, key)) = read_request(&ours)
        && let Some(answer) = answer(&users(policy, reach), kind, &key)
    {
        let _ = (&ours).write_all(&answer);
    }
}

fn read_request(mut stream: &UnixStream) -> io::Result<(u32, String)> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut bytes = [0; 512];
    let length = crate::channel::retry(|| stream.read(&mut bytes).map_err(|_| nix::Error::last()))?;
    // The version, the kind and the key's length come before the key.
    let (&[_, _, _, _, a, b, c, d, ..], key) =
        bytes[..length].split_first_chunk::<12>().ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((u32::from_ne_bytes([a, b, c, d]), String::from_utf8_lossy(key).trim_end_matches('\0').to_owned()))
}

/// The lines of /etc/passwd, after the jail's own. After one unanswered request, glibc would not ask for a while.
fn users(policy: &Policy, reach: &Reach) -> String {
    let variable = |name| policy.env.get(name).map_or("", String::as_str);
    let own = format!("{}:x:{}:{}::{}:/bin/sh\n", variable("USER"), getuid(), getgid(), variable("HOME"));
    let hosts = Some(PASSWD).filter(|path| reach.level(path.as_ref()) > Level::Nothing).map(std::fs::read_to_string);
    own + &hosts.and_then(Result::ok).unwrap_or_default()
}

/// nscd's `pw_response_header`, and then the strings whose lengths it gives.
fn answer(users: &str, kind: u32, key: &str) -> Option<Vec<u8>> {
    let mut entries = users.lines().filter_map(|line| <[&str; 7]>::try_from(Vec::from_iter(line.split(':'))).ok());
    let [name, password, uid, gid, comment, home, shell] = entries.find(|[name, _, uid, ..]| match kind {
        BY_NAME => *name == key,
        BY_UID => *uid == key,
        _ => false,
    })?;
    let strings = [name, password, comment, home, shell];
    let [name, password, comment, home, shell] = strings.map(|text| text.len() as u32 + 1);
    let header = [VERSION, 1, name, password, uid.parse().ok()?, gid.parse().ok()?, comment, home, shell];
    Some([header.map(u32::to_ne_bytes).as_flattened(), strings.join("\0").as_bytes(), b"\0"].concat())
}
