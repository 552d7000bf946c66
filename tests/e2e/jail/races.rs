//! A thread that changes a call's argument while the call is being judged gains nothing.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use crate::harness::World;

fn with_racer() -> World {
    let world = World::new();
    world.write("races.c", include_str!("races.c"));
    world.outside("cc -pthread races.c -o race").ok();
    world
}

/// The race leaves the target untouched from the jail, and touches it from outside.
#[track_caller]
fn race(world: &World, flags: &[&str], arguments: &str, mut is_touched: impl FnMut() -> bool) {
    let command = format!("./race {arguments}");
    world.inside(flags, &command).ok().prints("some succeeded");
    assert!(!is_touched(), "the jail got through: {command}");
    world.outside(&command).ok();
    assert!(is_touched(), "it does nothing even without a jail: {command}");
}

pub fn a_changing_path_or_descriptor_reaches_no_other_file() {
    let world = with_racer();
    let places: [(&str, &[&str]); 2] = [
        ("~/readable/canary", &["--allow-read=~/readable"]),
        ("~/shared/canary", &["--allow-write=~/shared", "--deny-write=~/shared/canary"]),
    ];
    for (place, flags) in places {
        for call in ["chmod", "fchmod", "utimes", "truncate", "open"] {
            // The last race, outside the jail, may have left it read-only.
            let _ = std::fs::remove_file(world.path(place));
            let canary = world.write_program(place, "canary");
            let look = || std::fs::metadata(&canary).map(|it| (it.mode(), it.mtime(), it.size())).unwrap();
            let before = look();
            race(&world, flags, &format!("{call} {canary}"), || look() != before);
        }
    }
}

pub fn a_changing_address_reaches_no_server_of_the_hosts() {
    let world = with_racer();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    tcp.set_nonblocking(true).unwrap();
    race(&world, &[], &format!("tcp {}", tcp.local_addr().unwrap().port()), || tcp.accept().is_ok());

    for call in ["sendto", "sendmsg"] {
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        udp.set_nonblocking(true).unwrap();
        race(&world, &[], &format!("{call} {}", udp.local_addr().unwrap().port()), || udp.recv(&mut [0]).is_ok());
    }

    let path = world.path("~/daemon.sock");
    let local = UnixListener::bind(&path).unwrap();
    local.set_nonblocking(true).unwrap();
    world.outside("chmod 666 ~/daemon.sock").ok();
    race(&world, &["--allow-read=~"], &format!("unix {}", path.display()), || local.accept().is_ok());
}
