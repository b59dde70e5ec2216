//! The machine's name, its two interfaces and its resolver.

use std::ffi::CStr;
use std::fs;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use clawk_guest::protocol::Network;

use super::files;

const CARD: &CStr = c"eth0";

pub fn configure(network: &Network) -> io::Result<()> {
    // The host carries no IPv6, and without an address clients do not try it. A kernel may lack it.
    let _ = fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1");

    let socket = Socket::new()?;
    let mask = Ipv4Addr::from_bits(u32::MAX.unbounded_shl(32 - u32::from(network.prefix_len)));
    socket.bring_up(c"lo")?;
    socket.set_address(libc::SIOCSIFADDR, network.address)?;
    socket.set_address(libc::SIOCSIFNETMASK, mask)?;
    socket.bring_up(CARD)?;
    socket.add_default_route(network.gateway)
}

pub fn set_resolver(network: &Network) -> io::Result<()> {
    files::edit("/etc/resolv.conf", 0o644, |_| format!("nameserver {}\n", network.gateway))?;
    files::edit("/etc/hosts", 0o644, |hosts| {
        if hosts.contains("localhost") { hosts } else { "127.0.0.1\tlocalhost\n::1\tlocalhost\n" }
            .into()
    })
}

pub fn set_name(hostname: &str) -> io::Result<()> {
    rustix::system::sethostname(hostname.as_bytes())?;
    files::overwrite("/etc/hostname", &format!("{hostname}\n"))?;
    files::append_line("/etc/hosts", &format!("127.0.1.1\t{hostname}"))
}

/// Unlike [`set_name`], this leaves no trace of the name that the machine had.
pub fn change_name(hostname: &str) -> io::Result<()> {
    let old = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if old == hostname {
        return Ok(());
    }
    let hosts = files::read("/etc/hosts").replace(&format!("127.0.1.1\t{old}\n"), "");
    files::overwrite("/etc/hosts", &hosts)?;
    set_name(hostname)
}

/// A socket on which to make the requests of netdevice(7).
struct Socket(std::os::fd::OwnedFd);

impl Socket {
    fn new() -> io::Result<Self> {
        use rustix::net::{AddressFamily, SocketType, socket};
        Ok(Self(socket(AddressFamily::INET, SocketType::DGRAM, None)?))
    }

    /// # Safety
    ///
    /// `T` must be the structure that `request` takes.
    unsafe fn request<T>(&self, request: libc::c_ulong, argument: &T) -> io::Result<()> {
        // SAFETY: the caller vouches for the type, and none of our requests writes to it.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request as _, argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn bring_up(&self, name: &CStr) -> io::Result<()> {
        let mut request = interface(name);
        request.ifr_ifru.ifru_flags =
            (libc::IFF_UP | libc::IFF_MULTICAST).try_into().map_err(io::Error::other)?;
        // SAFETY: this request takes an `ifreq`.
        unsafe { self.request(libc::SIOCSIFFLAGS, &request) }
    }

    fn set_address(&self, which: libc::c_ulong, address: Ipv4Addr) -> io::Result<()> {
        let mut request = interface(CARD);
        request.ifr_ifru.ifru_addr = socket_address(address);
        // SAFETY: every request that sets an address takes an `ifreq`.
        unsafe { self.request(which, &request) }
    }

    fn add_default_route(&self, gateway: Ipv4Addr) -> io::Result<()> {
        // SAFETY: all zeroes is a valid `rtentry`.
        let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
        [route.rt_dst, route.rt_genmask] = [socket_address(Ipv4Addr::UNSPECIFIED); 2];
        route.rt_gateway = socket_address(gateway);
        route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
        // SAFETY: this request takes an `rtentry`.
        unsafe { self.request(libc::SIOCADDRT, &route) }
    }
}

fn interface(name: &CStr) -> libc::ifreq {
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.to_bytes()).for_each(|(slot, &byte)| *slot = c_char(byte));
    request
}

/// A `sockaddr_in`: after the family come two bytes of port, then the address.
fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(c_char));
    libc::sockaddr { sa_family: rustix::net::AddressFamily::INET.as_raw(), sa_data }
}

fn c_char(byte: u8) -> libc::c_char {
    libc::c_char::from_ne_bytes([byte])
}
