//! Finds a port that stays free while its service restarts.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::problem::Problem;

/// All have five digits, since the size of its arguments can sway a program.
const PORTS: RangeInclusive<u16> = 10_000..=65_535;
/// Kubernetes redirects these with no socket to show for it.
const NODE_PORTS: RangeInclusive<u16> = 30_000..=32_767;
const TRIES: usize = 1000;

pub struct Port {
    pub number: u16,
    /// A name that keeps other runners off the port. Like the port it belongs to the network's namespace, and it goes
    /// with this process.
    _claim: UnixDatagram,
}

impl Port {
    pub fn find() -> Result<Self, Problem> {
        // The kernel gives a port of its own range to any outgoing connection, and a load makes thousands.
        let ephemeral = ephemeral_ports().unwrap_or(32_768..=60_999);
        let random = || std::iter::repeat_with(|| fastrand::u16(PORTS)).take(TRIES);
        let safe = random().filter(|port| !ephemeral.contains(port) && !NODE_PORTS.contains(port));
        let found = safe.chain(random()).find_map(Self::claim);
        found.ok_or_else(|| Problem::run("there is no free port for a service").help("`ss -tan` lists those in use"))
    }

    fn claim(number: u16) -> Option<Self> {
        let name = net::SocketAddr::from_abstract_name(format!("runner-port-{number}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        let is_free = [SocketType::STREAM, SocketType::DGRAM].into_iter().all(|kind| !is_in_use(number, kind));
        is_free.then_some(Self { number, _claim: claim })
    }
}

/// Whether a server that does not set `SO_REUSEADDR` would be refused this port.
pub fn is_in_use(port: u16, kind: SocketType) -> bool {
    let is_taken = |family, address: SocketAddr| {
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None);
        socket.and_then(|socket| rustix::net::bind(socket, &address)) == Err(Errno::ADDRINUSE)
    };
    is_taken(AddressFamily::INET, (Ipv4Addr::UNSPECIFIED, port).into())
        || is_taken(AddressFamily::INET6, (Ipv6Addr::UNSPECIFIED, port).into())
}

fn ephemeral_ports() -> Option<RangeInclusive<u16>> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range");
    let text = text.inspect_err(|error| log::debug!("assuming the usual ephemeral ports: {error}")).ok()?;
    let mut ends = text.split_whitespace().map(|end| end.parse().ok());
    Some(ends.next()??..=ends.next()??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_claimed_or_listened_on_is_not_given_out() {
        let port = Port::find().unwrap();
        assert!(Port::claim(port.number).is_none());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(Port::claim(listener.local_addr().unwrap().port()).is_none());
    }
}
