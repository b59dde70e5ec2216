//! Seccomp filters, which are compiled along with the program (`seccomp(2)`).
//!
//! A filter first finds the call's number among the runs of calls that may have any arguments. It
//! then tries each rule that tests arguments. The kernel's work to load it grows with its length.

use std::io;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long,
    sock_filter,
};

use super::calls::{ALWAYS, Calls, Test, calls, is};
use crate::Need;

/// A longer filter, or a higher number, fails the build.
const MAX_LEN: usize = 320;
const MAX_CALL: usize = 512;

// Offsets in `struct seccomp_data`. Both architectures have an argument's low half first.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// `AUDIT_ARCH_AARCH64` or `AUDIT_ARCH_X86_64`.
const NATIVE: u32 = if cfg!(target_arch = "aarch64") { 0xc000_00b7 } else { 0xc000_003e };
const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned();

#[derive(Clone, Copy)]
pub(crate) struct Filter {
    code: [sock_filter; MAX_LEN],
    len: usize,
    /// The instruction that compares with this process's id.
    own_pid: usize,
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "all are small, and checked"
)]
impl Filter {
    pub(crate) const fn new(needs: &[Need]) -> Self {
        let blank = sock_filter { code: 0, jt: 0, jf: 0, k: 0 };
        let mut filter = Self { code: [blank; MAX_LEN], len: 0, own_pid: 0 };
        filter.load(ARCHITECTURE);
        filter.push(BPF_JMP | BPF_JEQ | BPF_K, NATIVE, 1, 0);
        filter.answer(libc::SECCOMP_RET_KILL_PROCESS);
        filter.allow_free_calls(needs);

        let mut index = 0;
        while index <= needs.len() {
            let (_, mut rules) = Self::calls_at(needs, index);
            while let [(call, tests), rest @ ..] = rules {
                filter.allow_if(*call, tests);
                rules = rest;
            }
            index += 1;
        }
        // Signals stay in this process: a vCPU's kick, and an abort.
        filter.allow_if(libc::SYS_tgkill, &[is(0, 0)]);
        filter.own_pid = filter.len - 2;
        filter.answer(REFUSE);
        filter
    }

    /// Those of one need, or after the last, those that all threads may make.
    const fn calls_at(needs: &[Need], index: usize) -> Calls {
        if index < needs.len() { calls(needs[index]) } else { ALWAYS }
    }

    const fn allow_free_calls(&mut self, needs: &[Need]) {
        let mut is_free = [false; MAX_CALL + 1];
        let mut index = 0;
        while index <= needs.len() {
            let (mut free, _) = Self::calls_at(needs, index);
            while let [call, rest @ ..] = free {
                assert!((*call as usize) < MAX_CALL);
                is_free[*call as usize] = true;
                free = rest;
            }
            index += 1;
        }

        // Each run of numbers that are alike gets one comparison with its end.
        self.load(NUMBER);
        let first = self.len;
        let mut end = 1;
        while end <= MAX_CALL {
            if is_free[end] != is_free[end - 1] {
                self.push(BPF_JMP | BPF_JGE | BPF_K, end as u32, 0, 0);
            }
            end += 1;
        }
        let allow = self.len;
        let mut at = first;
        while at < allow {
            let below_is_free = is_free[self.code[at].k as usize - 1];
            self.code[at].jf = Self::jump(allow - at - below_is_free as usize);
            at += 1;
        }
        // No call above the last run is free.
        self.code[allow - 1].jt = 1;
        self.answer(libc::SECCOMP_RET_ALLOW);
    }

    const fn allow_if(&mut self, call: c_long, tests: &[Test]) {
        let first = self.len;
        self.load(NUMBER);
        self.push(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 0, 0);
        let mut tests = tests;
        while let [test, rest @ ..] = tests {
            self.load(ARGUMENTS + 8 * test.argument as u32);
            if test.mask != u32::MAX {
                self.push(BPF_ALU | BPF_AND | BPF_K, test.mask, 0, 0);
            }
            self.push(BPF_JMP | BPF_JEQ | BPF_K, test.value & test.mask, 0, 0);
            tests = rest;
        }
        self.answer(libc::SECCOMP_RET_ALLOW);
        // A comparison that fails goes on to the next rule.
        let mut at = first;
        while at < self.len {
            if self.code[at].code as u32 == BPF_JMP | BPF_JEQ | BPF_K {
                self.code[at].jf = Self::jump(self.len - at - 1);
            }
            at += 1;
        }
    }

    const fn jump(skipped: usize) -> u8 {
        assert!(skipped <= u8::MAX as usize);
        skipped as u8
    }

    const fn load(&mut self, offset: u32) {
        self.push(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    }

    const fn answer(&mut self, action: u32) {
        self.push(BPF_RET | BPF_K, action, 0, 0);
    }

    const fn push(&mut self, code: u32, k: u32, jt: u8, jf: u8) {
        self.code[self.len] = sock_filter { code: code as u16, jt, jf, k };
        self.len += 1;
    }

    /// The filter for the process that calls this.
    pub(crate) fn for_this_process(mut self) -> Self {
        self.code[self.own_pid].k = std::process::id();
        self
    }

    pub(super) fn enter(&self) -> io::Result<()> {
        let program =
            libc::sock_fprog { len: self.len as u16, filter: self.code.as_ptr().cast_mut() };
        // SAFETY: the kernel only reads the structure, and the `len` instructions that it points to.
        match unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(test)]
mod tests {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    use super::*;

    const ALL: [Need; 9] = [
        Need::Vcpu,
        Need::Files,
        Need::Folders,
        Need::Internet,
        Need::Descriptors,
        Need::Threads,
        Need::Accept,
        Need::Supervise,
        Need::Emulate,
    ];

    /// The same rules, by another compiler.
    fn reference(needs: &[Need]) -> Vec<sock_filter> {
        let wanted = || needs.iter().map(|&need| calls(need)).chain([ALWAYS]);
        let own = [is(0, std::process::id().cast_signed())];
        let tested = wanted().flat_map(|(_, tested)| tested).copied();
        let mut rules = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (call, tests) in tested.chain([(libc::SYS_tgkill, &own[..])]) {
            let conditions = tests.iter().map(|test| {
                let masked = SeccompCmpOp::MaskedEq(test.mask.into());
                SeccompCondition::new(
                    test.argument,
                    SeccompCmpArgLen::Dword,
                    masked,
                    test.value.into(),
                )
                .unwrap()
            });
            rules.entry(call).or_default().push(SeccompRule::new(conditions.collect()).unwrap());
        }
        rules.extend(wanted().flat_map(|(free, _)| free).map(|&call| (call, Vec::new())));
        let refuse = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
        let arch = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(rules, refuse, SeccompAction::Allow, arch).unwrap();
        let program = BpfProgram::try_from(filter).unwrap();
        program
            .iter()
            .map(|it| sock_filter { code: it.code, jt: it.jt, jf: it.jf, k: it.k })
            .collect()
    }

    fn verdict(code: &[sock_filter], architecture: u32, number: u32, arguments: [u32; 3]) -> u32 {
        let [a, b, c] = arguments;
        let data = [number, architecture, 0, 0, a, 0, b, 0, c, 0];
        let mut value = 0;
        let mut at = 0;
        loop {
            let sock_filter { code, jt, jf, k } = code[at];
            let skip = |holds| usize::from(if holds { jt } else { jf });
            at += 1;
            match u32::from(code) {
                code if code == BPF_LD | BPF_W | BPF_ABS => value = data[k as usize / 4],
                code if code == BPF_ALU | BPF_AND | BPF_K => value &= k,
                code if code == BPF_JMP | BPF_JEQ | BPF_K => at += skip(value == k),
                code if code == BPF_JMP | BPF_JGE | BPF_K => at += skip(value >= k),
                code if code == BPF_JMP | libc::BPF_JA => at += k as usize,
                code if code == BPF_RET | BPF_K => return k,
                code => panic!("the instruction {code:#x} is unknown"),
            }
        }
    }

    #[test]
    fn each_filter_gives_the_verdicts_of_another_compilers() {
        let rules: Vec<_> = ALL.map(calls).iter().chain([&ALWAYS]).flat_map(|it| it.1).collect();
        // What each rule wants, and the same with each of its arguments a little off.
        let mut samples = vec![[0; 3], [u32::MAX; 3], [std::process::id(), 0, 0]];
        for (_, tests) in rules {
            let mut wanted = [0; 3];
            tests.iter().for_each(|test| wanted[usize::from(test.argument)] = test.value);
            samples.push(wanted);
            for (argument, bit) in [(0, 1), (1, 1), (1, 1 << 11), (2, 1), (2, 4)] {
                let mut near = wanted;
                near[argument] ^= bit;
                samples.push(near);
            }
        }
        samples.sort_unstable();
        samples.dedup();

        for needs in ALL.chunks(1).chain([&ALL[..0], &ALL[..5], &ALL[4..]]) {
            let ours = Filter::new(needs).for_this_process();
            let theirs = reference(needs);
            // The last two are x32's `read`, and -1.
            for number in (0..520).chain([0x4000_0000, u32::MAX]) {
                for &arguments in &samples {
                    let [ours, theirs] = [&ours.code[..ours.len], &theirs]
                        .map(|code| verdict(code, NATIVE, number, arguments));
                    assert_eq!(ours, theirs, "{needs:?}: call {number} with {arguments:x?}");
                }
            }
            assert_eq!(verdict(&ours.code, NATIVE ^ 1, 0, [0; 3]), libc::SECCOMP_RET_KILL_PROCESS);
        }
    }
}
