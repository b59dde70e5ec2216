use std::thread;

use clawk_guest::protocol::{CHUNK, Event, Question, Request, Spawn, Stream, WINDOW};

use super::*;

fn ready(host: UnixStream, guest: &UnixStream) -> Arc<Control> {
    framing::write(guest, &FromGuest::Ready).unwrap();
    Control::start(host, TIMEOUT, &Jail::default(), &[]).unwrap()
}

/// A command that has started, and the guest's end of its control stream.
fn started() -> (Channel, UnixStream) {
    let (host, guest) = UnixStream::pair().unwrap();
    let control = ready(host, &guest);
    let request = Spawn {
        program: "cat".into(),
        args: Vec::new(),
        env: Vec::new(),
        directory: "/".into(),
        root: false,
        terminal: None,
        merge_stderr: false,
        label: None,
    };
    let spawning = thread::spawn(move || control.open(Open::Command(request)));
    assert!(matches!(framing::read(&guest).unwrap(), ToGuest::Open(0, _)));
    say(&guest, Event::Started).unwrap();
    (spawning.join().unwrap().unwrap(), guest)
}

fn say(guest: &UnixStream, event: Event) -> io::Result<()> {
    framing::write(guest, &FromGuest::Channel(0, event))
}

#[test]
fn a_guest_that_ignores_the_window_is_cut_off() {
    let (channel, guest) = started();
    for _ in 0..=WINDOW / CHUNK {
        say(&guest, Event::Output(Stream::Stdout, vec![0; CHUNK])).unwrap();
    }
    assert!(matches!(channel.wait(), Err(Error::Stopped)));
}

#[test]
fn output_that_came_before_the_vm_stopped_is_still_read() {
    let (channel, guest) = started();
    say(&guest, Event::Output(Stream::Stdout, b"last".to_vec())).unwrap();
    drop(guest);
    assert!(matches!(channel.wait(), Err(Error::Stopped)));
    let mut buffer = [0; 16];
    assert_eq!(channel.read(Stream::Stdout, &mut buffer).unwrap(), 4);
    assert!(channel.read(Stream::Stdout, &mut buffer).is_err());
}

#[test]
fn forged_credit_does_not_widen_the_window() {
    let (channel, guest) = started();
    say(&guest, Event::Credit(usize::MAX)).unwrap();
    assert_eq!(channel.write(&vec![0; WINDOW]).unwrap(), CHUNK);
    say(&guest, Event::Exited(0)).unwrap();
    assert_eq!(channel.wait().unwrap(), 0);
    assert_eq!(channel.write(b"late").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
}

#[test]
fn the_guests_clock_is_set_before_a_command_after_the_host_has_slept() {
    let (host, guest) = UnixStream::pair().unwrap();
    let control = ready(host, &guest);
    control.clock_set.lock().unwrap().0 -= Duration::from_secs(3600);
    thread::spawn(move || control.open(Open::Port(80)).is_ok());
    assert!(
        matches!(framing::read(&guest).unwrap(), ToGuest::Clock(now) if now.as_secs() > 1 << 30)
    );
    assert!(matches!(framing::read(&guest).unwrap(), ToGuest::Open(..)));
}

#[test]
fn the_guests_clock_is_set_after_the_host_has_slept_though_no_command_starts() {
    let (host, guest) = UnixStream::pair().unwrap();
    let control = ready(host, &guest);
    let (_notify, host_changes) = std::sync::mpsc::channel();
    control.announce_changes(host_changes, &Jail::default()).unwrap();
    control.clock_set.lock().unwrap().0 -= Duration::from_secs(3600);
    guest.set_read_timeout(Some(CLOCK_CHECK * 30)).unwrap();
    assert!(matches!(framing::read(&guest).unwrap(), ToGuest::Clock(_)));
}

/// The host's end, which soon gives up, and the guest's.
fn with_short_timeout() -> (Control, UnixStream) {
    let (host, guest) = UnixStream::pair().unwrap();
    (Control { timeout: Duration::from_millis(20), ..Control::new(host) }, guest)
}

fn assert_gives_up(control: &Control) {
    assert!(matches!(control.quiesce(), Err(Error::Silent)));
    assert!(matches!(control.begin_query().unwrap().ask(Question::Usage), Err(Error::Silent)));
    assert!(matches!(control.set_clock(), Err(Error::Silent)));
}

#[test]
fn questions_give_up_behind_a_message_that_the_guest_does_not_read() {
    let (control, guest) = with_short_timeout();
    let input = ToGuest::Channel(0, Request::Input(vec![0; 2 << 20]));
    thread::scope(|scope| {
        scope.spawn(|| control.send(&input).unwrap());
        while !control.writing.is_locked() {
            thread::yield_now();
        }
        assert_gives_up(&control);
        assert!(matches!(framing::read(&guest).unwrap(), ToGuest::Channel(..)));
    });
    control.set_clock().unwrap();
    assert!(matches!(framing::read(&guest).unwrap(), ToGuest::Clock(_)));
}

#[test]
fn questions_give_up_on_a_full_stream_and_leave_it_whole() {
    let (control, guest) = with_short_timeout();
    let sent = (0..).take_while(|_| control.tell(&ToGuest::SharesChanged).is_ok()).count();
    assert_gives_up(&control);
    for _ in 0..sent {
        assert!(matches!(framing::read(&guest).unwrap(), ToGuest::SharesChanged));
    }
    control.set_clock().unwrap();
    assert!(matches!(framing::read(&guest).unwrap(), ToGuest::Clock(_)));
}

#[test]
fn a_question_gives_up_behind_an_interview_that_the_guest_drags_out() {
    let (control, _guest) = with_short_timeout();
    let _endless = control.begin_query().unwrap();
    assert!(matches!(control.quiesce(), Err(Error::Silent)));
}

#[test]
fn a_command_that_is_queued_behind_a_failed_set_up_fails_too() {
    let (host, guest) = UnixStream::pair().unwrap();
    let control = Control::start(host, TIMEOUT, &Jail::default(), &[]).unwrap();
    let queued = control.clone();
    let opening = thread::spawn(move || queued.open(Open::Port(80)));
    assert!(matches!(framing::read(&guest).unwrap(), ToGuest::Open(0, _)));
    framing::write(&guest, &FromGuest::Failed("no \x1b[2Jroom".into())).unwrap();
    assert!(matches!(opening.join().unwrap(), Err(Error::Stopped)));
    let reason = control.wait_until_ready().unwrap_err().to_string();
    assert!(reason.ends_with("room") && !reason.contains('\x1b'), "{reason}");
}

#[test]
fn a_guest_that_stalls_in_its_last_step_is_given_up() {
    let (host, guest) = UnixStream::pair().unwrap();
    io::Write::write_all(&mut &guest, &[9, 0]).unwrap();
    let control = Control::start(host, Duration::from_millis(20), &Jail::default(), &[]).unwrap();
    assert_eq!(control.wait_until_ready().unwrap_err().kind(), io::ErrorKind::WouldBlock);
}
