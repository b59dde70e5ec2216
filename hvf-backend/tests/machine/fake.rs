//! A hypervisor that keeps registers, and fails where the framework's headers say that it does.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use std::time::Duration;

use clawk_hvf_backend::hypervisor::{Hypervisor, Register, Stop, Vcpu};
use clawk_machine::aarch64::layout;
use vm_memory::GuestAddress;

#[derive(Default)]
pub struct Cpu {
    pub registers: HashMap<Register, u64>,
    pub vectors: [u128; 32],
    pub counter_offset: u64,
    pub is_timer_masked: bool,
    /// What ends its run.
    pub stop: Option<Stop>,
    pub is_in_guest: bool,
    pub has_run: bool,
    pub is_destroyed: bool,
    owner: Option<ThreadId>,
    is_cancelled: bool,
}

#[derive(Default)]
pub struct State {
    pub cpus: Vec<Cpu>,
    /// What a new vCPU's registers hold, if not zero.
    pub model: HashMap<Register, u64>,
    pub max_cpus: Option<usize>,
    pub counter: u64,
    /// The interrupts that were raised, which is all the state that this GIC has.
    pub pending: Vec<u8>,
    pub remapped: Vec<(u64, usize)>,
    pub is_destroyed: bool,
    /// Rules that were broken where no error can be returned.
    pub faults: Vec<&'static str>,
}

/// The test's view of a VM, which outlives it.
#[derive(Clone, Default)]
pub struct World(Arc<(Mutex<State>, Condvar)>);

impl World {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state());
        self.0.1.notify_all();
        outcome
    }

    #[track_caller]
    pub fn when(&self, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let timeout = Duration::from_secs(60);
        let waited = self.0.1.wait_timeout_while(self.state(), timeout, |state| !holds(state));
        let outcome = Some(waited.unwrap()).filter(|(_, wait)| !wait.timed_out());
        outcome.expect("gave up waiting").0
    }
}

fn require(holds: bool, rule: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(rule)) }
}

pub struct Fake(pub World);

impl Drop for Fake {
    fn drop(&mut self) {
        self.0.change(|state| {
            state.is_destroyed = true;
            let is_early = state.cpus.iter().any(|cpu| !cpu.is_destroyed);
            state.faults.extend(is_early.then_some("a vCPU outlived its VM"));
        });
    }
}

impl Hypervisor for Fake {
    type Vcpu = FakeVcpu;

    fn create_vcpu(&self) -> io::Result<FakeVcpu> {
        let owner = Some(thread::current().id());
        self.0.change(|state| {
            let is_first = state.cpus.iter().all(|cpu| cpu.owner != owner && !cpu.has_run);
            require(is_first, "one vCPU for each thread, before any runs")?;
            require(state.max_cpus != Some(state.cpus.len()), "too many vCPUs")?;
            state.cpus.push(Cpu { registers: state.model.clone(), owner, ..Default::default() });
            Ok(FakeVcpu { world: self.0.clone(), index: state.cpus.len() - 1 })
        })
    }

    fn cancel(&self, vcpu: u64) -> io::Result<()> {
        self.0.change(|state| {
            let cpu = &mut state.cpus[usize::try_from(!vcpu).unwrap()];
            cpu.is_cancelled = true;
            require(!cpu.is_destroyed, "no such vCPU")
        })
    }

    fn pulse(&self, interrupt: u32) -> io::Result<()> {
        require(interrupt >= 32, "not a shared interrupt")?;
        self.0.change(|state| state.pending.push(interrupt.try_into().unwrap()));
        Ok(())
    }

    fn remap(&self, address: GuestAddress, len: usize) -> io::Result<()> {
        self.0.change(|state| state.remapped.push((address.0, len)));
        Ok(())
    }

    fn counter(&self) -> u64 {
        self.0.state().counter
    }

    fn save_gic(&self) -> io::Result<Vec<u8>> {
        let state = self.0.state();
        require(state.cpus.iter().all(|cpu| !cpu.is_in_guest), "the VM must be stopped")?;
        Ok(state.pending.clone())
    }

    fn restore_gic(&self, saved: &[u8]) -> io::Result<()> {
        let mut state = self.0.state();
        let is_in_time = !state.cpus.is_empty() && state.cpus.iter().all(|cpu| !cpu.has_run);
        state.pending = saved.into();
        require(is_in_time, "after the vCPUs are made, and before they run")
    }
}

pub struct FakeVcpu {
    world: World,
    index: usize,
}

impl FakeVcpu {
    fn with<T>(&self, act: impl FnOnce(&mut Cpu) -> T) -> io::Result<T> {
        self.world.change(|state| {
            let cpu = &mut state.cpus[self.index];
            require(cpu.owner == Some(thread::current().id()), "not its thread").map(|()| act(cpu))
        })
    }
}

impl Drop for FakeVcpu {
    fn drop(&mut self) {
        let is_own = self.with(|cpu| cpu.is_destroyed = true).is_ok();
        let mut state = self.world.state();
        let is_orderly = is_own && state.cpus.iter().all(|cpu| !cpu.is_in_guest);
        state.faults.extend((!is_orderly).then_some("a vCPU was destroyed out of turn"));
    }
}

impl Vcpu for FakeVcpu {
    /// Ids need not be indexes.
    fn id(&self) -> u64 {
        !(self.index as u64)
    }

    fn run(&mut self) -> io::Result<Stop> {
        self.with(|cpu| (cpu.is_in_guest, cpu.has_run) = (true, true))?;
        let is_over = |cpu: &Cpu| cpu.is_cancelled || cpu.stop.is_some();
        drop(self.world.when(|state| is_over(&state.cpus[self.index])));
        self.with(|cpu| {
            cpu.is_in_guest = false;
            let stop = (!std::mem::take(&mut cpu.is_cancelled)).then(|| cpu.stop.take());
            stop.flatten().unwrap_or(Stop::Cancelled)
        })
    }

    fn get(&self, register: Register) -> io::Result<u64> {
        self.with(|cpu| cpu.registers.get(&register).copied().unwrap_or(0))
    }

    fn set(&mut self, register: Register, value: u64) -> io::Result<()> {
        self.with(|cpu| _ = cpu.registers.insert(register, value))
    }

    fn get_vector(&self, index: u32) -> io::Result<u128> {
        self.with(|cpu| cpu.vectors[index as usize])
    }

    fn set_vector(&mut self, index: u32, value: u128) -> io::Result<()> {
        self.with(|cpu| cpu.vectors[index as usize] = value)
    }

    fn set_counter_offset(&mut self, offset: u64) -> io::Result<()> {
        self.with(|cpu| cpu.counter_offset = offset)
    }

    fn is_timer_masked(&self) -> io::Result<bool> {
        self.with(|cpu| cpu.is_timer_masked)
    }

    fn set_timer_mask(&mut self, is_masked: bool) -> io::Result<()> {
        self.with(|cpu| cpu.is_timer_masked = is_masked)
    }

    fn redistributor(&self) -> io::Result<u64> {
        let has_affinity = self.with(|cpu| cpu.registers.contains_key(&crate::guest::MPIDR))?;
        require(has_affinity, "it has no affinity")?;
        Ok(layout::REDISTRIBUTORS + self.index as u64 * layout::REDISTRIBUTOR_SIZE)
    }
}
