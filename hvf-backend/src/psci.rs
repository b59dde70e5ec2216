//! The firmware that starts and stops CPUs: version 1.0 of the Power State Coordination Interface
//! (Arm DEN0022).

use std::sync::{Mutex, MutexGuard, PoisonError};

use clawk_machine::aarch64::{Entry, layout};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 0x8400_0000;
const CPU_SUSPEND: u64 = 0x8400_0001;
const CPU_OFF: u64 = 0x8400_0002;
const CPU_ON: u64 = 0x8400_0003;
const AFFINITY_INFO: u64 = 0x8400_0004;
const MIGRATE_INFO_TYPE: u64 = 0x8400_0006;
const SYSTEM_OFF: u64 = 0x8400_0008;
const SYSTEM_RESET: u64 = 0x8400_0009;
const FEATURES: u64 = 0x8400_000a;
const FUNCTIONS: [u64; 9] = [
    VERSION,
    CPU_SUSPEND,
    CPU_OFF,
    CPU_ON,
    AFFINITY_INFO,
    MIGRATE_INFO_TYPE,
    SYSTEM_OFF,
    SYSTEM_RESET,
    FEATURES,
];
/// These have a twin with 64-bit arguments, whose number has [`WIDE`] set.
const TWINNED: [u64; 3] = [CPU_SUSPEND, CPU_ON, AFFINITY_INFO];
const WIDE: u64 = 1 << 30;
const LOW_HALF: u64 = 0xffff_ffff;

pub(crate) const SUCCESS: i64 = 0;
pub(crate) const NOT_SUPPORTED: i64 = -1;
const INVALID_PARAMETERS: i64 = -2;
const ALREADY_ON: i64 = -4;
const ON_PENDING: i64 = -5;
const VERSION_1_0: i64 = 1 << 16;
const NO_TRUSTED_OS: i64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Power {
    On,
    Off,
    /// Its thread has yet to notice.
    Starting {
        pc: u64,
        x0: u64,
    },
}

/// What comes of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Return(i64),
    /// The call succeeds, and this vCPU's thread must be woken.
    Started(usize),
    /// The caller is off.
    Off,
    /// The machine is. A reset ends it too.
    Halt,
}

/// Each vCPU's power.
pub(crate) struct Psci(Mutex<Vec<Power>>);

impl Psci {
    pub(crate) fn new(power: Vec<Power>) -> Self {
        Self(power.into())
    }

    /// A machine that boots: the guest starts all vCPUs but the first.
    pub(crate) fn at_boot(cpus: u8, Entry { pc, x0 }: Entry) -> Self {
        let power = |cpu| if cpu == 0 { Power::Starting { pc, x0 } } else { Power::Off };
        Self::new((0..cpus).map(power).collect())
    }

    pub(crate) fn power(&self) -> MutexGuard<'_, Vec<Power>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a vCPU's power. If that is `Starting`, it is on from now.
    pub(crate) fn poll(&self, cpu: usize) -> Power {
        match &mut self.power()[cpu] {
            Power::Off => Power::Off,
            power => std::mem::replace(power, Power::On),
        }
    }

    /// Serves a call that `cpu` has made with these values in `x0` to `x3`.
    pub(crate) fn call(&self, cpu: usize, [number, arguments @ ..]: [u64; 4]) -> Outcome {
        let mask = if number & WIDE == 0 { LOW_HALF } else { u64::MAX };
        let [first, second, third] = arguments.map(|argument| argument & mask);
        let mut power = self.power();
        let target = (0..=u8::MAX).take(power.len()).position(|cpu| layout::affinity(cpu) == first);
        Outcome::Return(match (function(number), target) {
            (Some(VERSION), _) => VERSION_1_0,
            (Some(FEATURES), _) => function(first).map_or(NOT_SUPPORTED, |_| SUCCESS),
            (Some(MIGRATE_INFO_TYPE), _) => NO_TRUSTED_OS,
            // A standby may end for no reason.
            (Some(CPU_SUSPEND), _) => SUCCESS,
            (Some(CPU_ON), Some(target)) => match power[target] {
                Power::On => ALREADY_ON,
                Power::Starting { .. } => ON_PENDING,
                Power::Off => {
                    power[target] = Power::Starting { pc: second, x0: third };
                    return Outcome::Started(target);
                }
            },
            (Some(AFFINITY_INFO), Some(target)) if second == 0 => match power[target] {
                Power::On => 0,
                Power::Off => 1,
                Power::Starting { .. } => 2,
            },
            (Some(CPU_ON | AFFINITY_INFO), _) => INVALID_PARAMETERS,
            (Some(CPU_OFF), _) => {
                power[cpu] = Power::Off;
                return Outcome::Off;
            }
            (Some(SYSTEM_OFF | SYSTEM_RESET), _) => return Outcome::Halt,
            _ => NOT_SUPPORTED,
        })
    }
}

/// The function of that number, if we have it, whichever its width.
fn function(number: u64) -> Option<u64> {
    let known: &[u64] = if number & WIDE == 0 { &FUNCTIONS } else { &TWINNED };
    Some(number & LOW_HALF & !WIDE).filter(|function| known.contains(function))
}
