//! A vCPU's saved state.

use std::io;

use applevisor_sys::hv_sys_reg_t as Sys;
use clawk_machine::Error;
use clawk_machine::aarch64::cpu_interface;
use clawk_message::Context;
use serde::{Deserialize, Serialize};

use crate::hypervisor::{Register, Vcpu};
use crate::registers::{self, CONTEXT, IDENTITY, system};

const VECTORS: u32 = 32;

#[derive(Serialize, Deserialize)]
pub(crate) struct VcpuState {
    identity: Vec<u64>,
    /// In the order of [`changing`].
    registers: Vec<u64>,
    vectors: Vec<u128>,
}

impl VcpuState {
    pub(crate) fn capture(vcpu: &impl Vcpu) -> Result<Self, Error> {
        let capture = || -> io::Result<Self> {
            let vectors = (0..VECTORS).map(|index| vcpu.get_vector(index));
            Ok(Self {
                identity: read(vcpu, IDENTITY.map(system))?,
                registers: read(vcpu, changing(vcpu)?)?,
                vectors: vectors.collect::<io::Result<_>>()?,
            })
        };
        Ok(capture().context("read the vCPUs' state")?)
    }

    pub(crate) fn restore(&self, vcpu: &mut impl Vcpu) -> Result<(), Error> {
        let own = read(vcpu, IDENTITY.map(system)).context("read the vCPUs' features")?;
        let registers = changing(vcpu).context("read the vCPUs' features")?;
        if own != self.identity || registers.len() != self.registers.len() {
            return Err(Error::State("it was taken on another kind of CPU".into()));
        }
        let restore = || {
            for (index, &value) in (0..VECTORS).zip(&self.vectors) {
                vcpu.set_vector(index, value)?;
            }
            let mut values = registers.into_iter().zip(&self.registers);
            values.try_for_each(|(register, &value)| vcpu.set(register, value))
        };
        Ok(restore().context("set the vCPUs' state")?)
    }
}

/// Every register of up to 64 bits that a guest can change.
fn changing(vcpu: &impl Vcpu) -> io::Result<Vec<Register>> {
    let debug = registers::debug(vcpu.get(system(Sys::ID_AA64DFR0_EL1))?);
    let gic = cpu_interface().map(Register::Gic);
    Ok(registers::core().chain(debug).chain(gic).chain(CONTEXT.map(system)).collect())
}

fn read(vcpu: &impl Vcpu, registers: impl IntoIterator<Item = Register>) -> io::Result<Vec<u64>> {
    registers.into_iter().map(|register| vcpu.get(register)).collect()
}
