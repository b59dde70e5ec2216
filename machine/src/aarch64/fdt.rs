//! The device tree, from which the kernel learns its memory, its CPUs and its devices. The bindings
//! are in Linux's `Documentation/devicetree/bindings`.

use std::ops::Range;

use vm_fdt::{FdtWriter, FdtWriterResult};

use super::layout;
use crate::{Slot, Uart};

const GIC_HANDLE: u32 = 1;
/// The cells of an interrupt (`interrupt-controller/arm,gic-v3.yaml`).
const SHARED: u32 = 0;
const PRIVATE: u32 = 1;
const RISING_EDGE: u32 = 1;
const HIGH_LEVEL: u32 = 4;
/// The secure, physical, virtual and hypervisor timers, where both hypervisors have them.
const TIMER_INTERRUPTS: [u32; 4] = [13, 14, 11, 10];
const UART_HERTZ: u32 = 1_843_200;

pub(super) struct Description<'a> {
    pub(super) ram: Range<u64>,
    pub(super) initrd: Range<u64>,
    pub(super) command_line: &'a str,
    pub(super) cpus: u8,
    pub(super) devices: usize,
}

impl Description<'_> {
    pub(super) fn flatten(&self) -> FdtWriterResult<Vec<u8>> {
        let mut tree = FdtWriter::new()?;
        node(&mut tree, "", |root| {
            root.property_string("compatible", "linux,dummy-virt")?;
            root.property_string("model", "clawk")?;
            root.property_u32("interrupt-parent", GIC_HANDLE)?;
            cells(root, 2, 2)?;
            node(root, "chosen", |chosen| {
                chosen.property_string("bootargs", self.command_line)?;
                chosen.property_string("stdout-path", &format!("/serial@{:x}", layout::UART))?;
                chosen.property_u64("linux,initrd-start", self.initrd.start)?;
                chosen.property_u64("linux,initrd-end", self.initrd.end)
            })?;
            node(root, &format!("memory@{:x}", self.ram.start), |memory| {
                memory.property_string("device_type", "memory")?;
                memory.property_array_u64("reg", &[self.ram.start, self.ram.end - self.ram.start])
            })?;
            self.processors(root)?;
            self.interrupts(root)?;
            self.peripherals(root)
        })?;
        tree.finish()
    }

    fn processors(&self, root: &mut FdtWriter) -> FdtWriterResult<()> {
        node(root, "cpus", |cpus| {
            cells(cpus, 2, 0)?;
            (0..self.cpus).map(layout::affinity).try_for_each(|affinity| {
                node(cpus, &format!("cpu@{affinity:x}"), |cpu| {
                    cpu.property_string("device_type", "cpu")?;
                    cpu.property_string("compatible", "arm,armv8")?;
                    cpu.property_string("enable-method", "psci")?;
                    cpu.property_u64("reg", affinity)
                })
            })
        })?;
        node(root, "psci", |psci| {
            psci.property_string("compatible", "arm,psci-0.2")?;
            psci.property_string("method", "hvc")
        })
    }

    fn interrupts(&self, root: &mut FdtWriter) -> FdtWriterResult<()> {
        node(root, &format!("interrupt-controller@{:x}", layout::DISTRIBUTOR), |gic| {
            let distributor = [layout::DISTRIBUTOR, layout::DISTRIBUTOR_SIZE];
            let redistributors =
                [layout::REDISTRIBUTORS, layout::REDISTRIBUTOR_SIZE * u64::from(self.cpus)];
            gic.property_string("compatible", "arm,gic-v3")?;
            gic.property_array_u64("reg", [distributor, redistributors].as_flattened())?;
            gic.property_null("interrupt-controller")?;
            gic.property_u32("#interrupt-cells", 3)?;
            gic.property_phandle(GIC_HANDLE)
        })?;
        node(root, "timer", |timer| {
            let interrupts = TIMER_INTERRUPTS.map(|number| [PRIVATE, number, HIGH_LEVEL]);
            timer.property_string("compatible", "arm,armv8-timer")?;
            timer.property_array_u32("interrupts", interrupts.as_flattened())?;
            timer.property_null("always-on")
        })
    }

    fn peripherals(&self, root: &mut FdtWriter) -> FdtWriterResult<()> {
        node(root, &format!("serial@{:x}", layout::UART), |uart| {
            let slot = Slot { address: layout::UART, irq: layout::UART_IRQ };
            device(uart, "ns16550a", slot, Uart::REGISTERS.into())?;
            uart.property_u32("clock-frequency", UART_HERTZ)
        })?;
        layout::slots().take(self.devices).try_for_each(|slot| {
            node(root, &format!("virtio@{:x}", slot.address), |virtio| {
                device(virtio, "virtio,mmio", slot, Slot::WINDOW.into())?;
                virtio.property_null("dma-coherent")
            })
        })
    }
}

fn node(
    tree: &mut FdtWriter,
    name: &str,
    fill: impl FnOnce(&mut FdtWriter) -> FdtWriterResult<()>,
) -> FdtWriterResult<()> {
    let node = tree.begin_node(name)?;
    fill(tree)?;
    tree.end_node(node)
}

/// Says how many 32-bit cells the children's addresses and sizes have.
fn cells(node: &mut FdtWriter, address: u32, size: u32) -> FdtWriterResult<()> {
    node.property_u32("#address-cells", address)?;
    node.property_u32("#size-cells", size)
}

/// Describes a device with one range of registers and one edge-triggered interrupt.
fn device(node: &mut FdtWriter, model: &str, slot: Slot, size: u64) -> FdtWriterResult<()> {
    node.property_string("compatible", model)?;
    node.property_array_u64("reg", &[slot.address.into(), size])?;
    node.property_array_u32("interrupts", &[SHARED, slot.irq, RISING_EDGE])
}
