//! The guest's ends of forwarded ssh connections.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use clawk_guest::protocol::CHUNK;
use clawk_guest::tool::Socket;
use rustix::net::{Shutdown, shutdown};

/// `io::copy` would splice, and so lock a pipe while it waits.
fn copy(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    while let len @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..len])?;
    }
    Ok(())
}

fn copy_and_finish(from: &File, to: &File) {
    let how = if copy(from, to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    let _ = shutdown(to, how);
}

pub fn connect(socket: &Socket, input: File, mut output: File) -> io::Result<()> {
    let socket = File::from(match socket {
        Socket::Tcp(host, port) => {
            // This program is static, and so cannot load the image's resolver.
            let addresses = match host.parse::<IpAddr>() {
                Ok(address) => vec![address],
                Err(_) if host == "localhost" || host.ends_with(".localhost") => {
                    vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
                }
                Err(_) => return Err(io::Error::other("give localhost or an address")),
            };
            let addresses: Vec<_> =
                addresses.iter().map(|&it| SocketAddr::new(it, *port)).collect();
            let stream = TcpStream::connect(&addresses[..])?;
            stream.set_nodelay(true)?;
            OwnedFd::from(stream)
        }
        Socket::Unix(path) => UnixStream::connect(path)?.into(),
    });
    output.write_all(b"\n")?;
    thread::scope(|scope| {
        scope.spawn(|| copy_and_finish(&input, &socket));
        let outcome = copy(&socket, &output);
        // The client hears of the end while it may still be sending.
        drop(output);
        rustix::stdio::dup2_stdout(File::open("/dev/null")?)?;
        outcome
    })
}

pub fn listen(port: u16, mut input: File, mut output: File) -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    writeln!(output, "{}", listener.local_addr()?.port())?;
    thread::spawn(move || {
        for (number, client) in listener.incoming().flatten().enumerate() {
            let path = format!("/dev/shm/.clawk-{}-{number}", std::process::id());
            let door = UnixListener::bind(&path)?;
            writeln!(output, "{path}")?;
            let far = File::from(OwnedFd::from(door.accept()?.0));
            fs::remove_file(path)?;
            let client = File::from(OwnedFd::from(client));
            thread::spawn(move || {
                thread::scope(|scope| {
                    scope.spawn(|| copy_and_finish(&client, &far));
                    copy_and_finish(&far, &client);
                });
            });
        }
        io::Result::Ok(())
    });
    input.read_to_end(&mut Vec::new()).map(drop)
}
