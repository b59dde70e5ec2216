//! A keeper before its launch, whose worker runs a guest that is no sandbox yet. It has neither a
//! record nor a credential, and serves nobody but the one client that takes the standby.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use clawk_api::{Code, Error};
use clawk_message::Context;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::link::Worker;
use super::requests::is_owner;
use super::{receive_launch, serve, start_another};
use crate::client::Connection;
use crate::daemon::messages::{BootInputs, StandBy, WorkerControl, WorkerEvent};
use crate::lock::Locked;
use crate::store::Standby;
use crate::sys;

/// How often it looks at the host's memory, and for its owner.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How long whoever has taken the standby gets to connect.
const TAKER_TIMEOUT: Duration = Duration::from_secs(10);

pub(in crate::daemon) fn stand_by(maker: Connection) -> Result<(), Error> {
    let (order, fds) = maker.receive_with::<StandBy>().context("read the standby's settings")?;
    let [listener, lock] = <[OwnedFd; 2]>::try_from(fds)
        .map_err(|_| Error::new(Code::DaemonFailed, "the standby's settings are incomplete"))?;
    let standby = Standby::at(order.boot.folder.clone().into());
    let listener = UnixListener::from(listener);
    let boot = || {
        let worker = Worker::spawn()?.instruct(&order.boot, &[lock.as_fd()])?;
        loop {
            match worker.next_event().context("hear of the boot")?.0 {
                WorkerEvent::Booted { .. } => return Ok(worker),
                WorkerEvent::BootFailed(why) => return Err(Error::new(Code::BootFailed, why)),
                _ => {}
            }
        }
    };
    let outcome = boot().and_then(|worker: Worker| {
        let is_ready = standby.mark_ready().is_ok();
        maker.finish_sending();
        let taker = is_ready.then(|| wait_for_taker(&standby, &order, &listener, &worker));
        match taker.flatten() {
            Some(taker) => become_sandbox(taker, &standby, order.boot.inputs, worker),
            None => {
                worker.dismiss();
                Ok(())
            }
        }
    });
    standby.remove();
    outcome
}

/// `None` when the standby's time is over, memory is short, or its VM has stopped.
fn wait_for_taker(
    standby: &Standby,
    order: &StandBy,
    listener: &UnixListener,
    worker: &Worker,
) -> Option<Connection> {
    let began = Instant::now();
    let wait = |timeout: Duration| {
        let mut fds = [PollFd::new(listener, PollFlags::IN), PollFd::new(worker, PollFlags::IN)];
        let _ = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
        fds.map(|fd| !fd.revents().is_empty())
    };
    loop {
        let left = order.term.lifetime.saturating_sub(began.elapsed());
        let is_over = left.is_zero()
            || order.term.has_lost_its_owner()
            || sys::has_less_memory_than(order.memory_reserve)
            || !standby.is_ready();
        if is_over && standby.take() {
            return None;
        }
        match wait(if is_over { TAKER_TIMEOUT } else { left.min(CHECK_INTERVAL) }) {
            [true, false] => {
                let (client, _) = listener.accept().ok()?;
                return is_owner(&client).ok()?.then(|| Connection::new(client));
            }
            [_, true] => match worker.next_event() {
                Ok((WorkerEvent::Ended { .. }, _)) | Err(_) => {
                    standby.take();
                    return None;
                }
                // Its kernel may speak to the network by itself.
                Ok(_) => {}
            },
            [false, false] if is_over => return None,
            [false, false] => {}
        }
    }
}

/// A taker that hangs up wants the standby gone, and waits for that.
fn become_sandbox(
    taker: Connection,
    standby: &Standby,
    given: BootInputs,
    worker: Worker,
) -> Result<(), Error> {
    let Some((mut launch, fds)) = receive_launch(&taker) else {
        worker.dismiss();
        standby.remove();
        return Ok(());
    };
    let files = std::mem::take(&mut launch.inputs.files);
    // A later worker may have to boot from the disk, and then needs them all.
    launch.inputs.files = [given.files, files.clone()].concat();
    launch.inputs.shares = given.shares;
    let waiting = Mutex::new(Some((worker, files)));
    serve(
        taker,
        launch,
        fds,
        Box::new(move |boot, fds| match waiting.locked().take() {
            Some((worker, files)) => {
                let opening = boot.opening.clone().into();
                worker.instruct(
                    &WorkerControl::Claim { name: boot.name.clone(), files, opening },
                    fds,
                )
            }
            None => start_another(boot, fds),
        }),
    )
}
