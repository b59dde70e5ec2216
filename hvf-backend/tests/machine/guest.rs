//! A machine on the fake, and a way to have its vCPUs execute single instructions.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use applevisor_sys::{hv_reg_t as Core, hv_sys_reg_t as Sys};
use clawk_hvf_backend::Machine;
use clawk_hvf_backend::hypervisor::{Register, Stop};
use clawk_machine::aarch64::{SystemRegister, layout};
use clawk_machine::{Backend, Config, Error, Exit, Ram};
use tempfile::NamedTempFile;

use crate::fake::{Fake, World};

const RECORDED: &str = include_str!("../syndromes/recorded.txt");

pub const PC: Register = Register::Core(Core::PC as u32);
pub const PSTATE: Register = Register::Core(Core::CPSR as u32);
pub const MPIDR: Register = system(Sys::MPIDR_EL1);
pub const CPU_ON: u64 = 0xc400_0003;
/// An address with neither RAM nor a device.
pub const NOWHERE: u64 = 0x3000_0000;

pub const fn system(register: Sys) -> Register {
    Register::System(SystemRegister(register as u16))
}

pub const fn x(index: u32) -> Register {
    Register::Core(index)
}

pub struct Guest {
    pub machine: Box<Machine<Fake>>,
    pub world: World,
    pub ram: Arc<Ram>,
    pub console: NamedTempFile,
    control: UnixStream,
}

impl Guest {
    pub fn boot(cpus: u8) -> Self {
        Self::start(World::default(), |config| config.cpus = cpus).unwrap()
    }

    /// Returns once the first vCPU runs.
    pub fn start(world: World, adjust: impl FnOnce(&mut Config)) -> Result<Self, Error> {
        let mut kernel = tempfile::tempfile().unwrap();
        let header = [0, 0, 4096, 0, 0, 0, 0, 0x644d_5241].map(u64::to_le_bytes);
        kernel.write_all(header.as_flattened()).unwrap();
        let ram = Arc::new(layout::ram(8 << 20)?);
        let console = NamedTempFile::new().unwrap();
        let (control, theirs) = UnixStream::pair().unwrap();
        let mut config = Config {
            jail: Default::default(),
            cpus: 2,
            ram: ram.clone(),
            saved: None,
            working_set: Default::default(),
            nested: false,
            kernel,
            initrd: Vec::new(),
            command_line: String::new(),
            devices: Vec::new(),
            control: theirs,
            control_port: 1,
            console: Box::new(File::create(console.path()).unwrap()),
        };
        adjust(&mut config);
        let mut machine: Box<_> = Machine::start_in(config, |_| Ok(Fake(world.clone())))?.into();
        machine.resume()?;
        drop(world.when(|state| state.cpus[0].has_run));
        Ok(Self { machine, world, ram, console, control })
    }

    pub fn get(&self, cpu: usize, register: Register) -> u64 {
        self.world.state().cpus[cpu].registers[&register]
    }

    pub fn set(&self, cpu: usize, register: Register, value: u64) {
        self.world.state().cpus[cpu].registers.insert(register, value);
    }

    pub fn stop_with(&self, cpu: usize, stop: Stop) {
        drop(self.world.when(|state| state.cpus[cpu].is_in_guest));
        self.world.change(|state| state.cpus[cpu].stop = Some(stop));
    }

    /// Traps as a real CPU did on `instruction`, with `address` as the one that it touched.
    pub fn begin(&self, cpu: usize, instruction: &str, address: u64) {
        let line = RECORDED.lines().find(|line| line[14..] == instruction.replace(", ", ","));
        let line = line.unwrap_or_else(|| panic!("add `{instruction}` to record.S"));
        if &line[9..13] == "next" {
            self.set(cpu, PC, self.get(cpu, PC) + 4);
        }
        let syndrome = u64::from_str_radix(&line[..8], 16).unwrap();
        self.stop_with(cpu, Stop::Exception { syndrome, address });
    }

    /// Waits until the vCPU's trap is served, and it runs again.
    pub fn finish(&self, cpu: usize) {
        drop(
            self.world.when(|state| state.cpus[cpu].is_in_guest && state.cpus[cpu].stop.is_none()),
        );
    }

    /// Runs an instruction after which the guest must go on with the next.
    #[track_caller]
    pub fn execute(&self, cpu: usize, instruction: &str, address: u64) {
        self.finish(cpu);
        let before = self.get(cpu, PC);
        self.begin(cpu, instruction, address);
        self.finish(cpu);
        assert_eq!(self.get(cpu, PC), before + 4, "{instruction}");
    }

    /// Calls the firmware, and returns its answer.
    #[track_caller]
    pub fn call(&self, cpu: usize, arguments: &[u64]) -> i64 {
        self.finish(cpu);
        arguments.iter().zip(0..).for_each(|(&value, index)| self.set(cpu, x(index), value));
        self.execute(cpu, "hvc 0", 0);
        self.get(cpu, x(0)).cast_signed()
    }

    pub fn write_uart(&self, register: u64, value: u8) {
        self.set(0, x(2), value.into());
        self.execute(0, "strb w2, [x1]", u64::from(layout::UART) + register);
    }

    /// Waits for the machine to hang up by itself, and says why it did.
    pub fn wait(mut self) -> Exit {
        self.control.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        assert_eq!(self.control.read(&mut [0]).unwrap(), 0);
        self.stop()
    }

    /// Also checks that nothing is left, and that no rule of the framework's was broken.
    pub fn stop(self) -> Exit {
        let exit = self.machine.stop();
        let state = self.world.state();
        assert_eq!((state.is_destroyed, &state.faults[..]), (true, &[][..]));
        exit
    }
}
