//! What gets KVM to work, which depends on where this Linux runs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const DEVICE: &str = "/dev/kvm";

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Machine,
    Wsl,
    Container,
    Pod,
}

#[derive(Clone, Copy)]
pub(super) struct Surroundings {
    place: Place,
    /// KVM's module for this CPU, if the CPU can run guests.
    module: Option<&'static str>,
    /// The device's group, if that may use it.
    group: Option<u32>,
}

impl Surroundings {
    pub(super) fn find() -> Self {
        let exists = |path| Path::new(path).exists();
        let release = rustix::system::uname().release().to_string_lossy().to_lowercase();
        let place = if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            Place::Pod
        } else if exists("/.dockerenv") || exists("/run/.containerenv") {
            Place::Container
        } else if release.contains("microsoft") {
            Place::Wsl
        } else {
            Place::Machine
        };
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let module = cpus.split_whitespace().find_map(|flag| match flag {
            "vmx" => Some("kvm_intel"),
            "svm" => Some("kvm_amd"),
            _ => None,
        });
        let device = fs::metadata(DEVICE).ok().filter(|device| device.mode() & 0o060 == 0o060);
        Self { place, module, group: device.map(|device| device.gid()) }
    }

    pub(super) fn without_hardware(self) -> String {
        match self.place {
            Place::Wsl => {
                "on Windows 11, set `nestedVirtualization=true` under `[wsl2]` in \
                 %UserProfile%\\.wslconfig, and run `wsl --shutdown`"
            }
            Place::Pod => "run the pod on a node that has hardware or nested virtualisation",
            Place::Machine | Place::Container => {
                "turn on virtualisation in the firmware, or nested virtualisation for a cloud VM"
            }
        }
        .into()
    }

    pub(super) fn without_device(self) -> String {
        match (self.place, self.module) {
            (Place::Pod, _) => {
                "have the pod request /dev/kvm from a device plugin, on a node that has KVM".into()
            }
            (Place::Container, _) => {
                "start the container with `--device /dev/kvm`, on a host that has KVM".into()
            }
            (Place::Wsl, Some(module)) => format!(
                "run `sudo modprobe {module}`; to keep that, put `command = modprobe {module}` \
                 under `[boot]` in /etc/wsl.conf"
            ),
            (Place::Machine, Some(module)) => {
                format!("run `sudo modprobe {module}`; if that fails, {}", self.without_hardware())
            }
            (_, None) => self.without_hardware(),
        }
    }

    pub(super) fn without_access(self) -> String {
        let join = "`sudo usermod -aG kvm $USER` and log in again";
        match (self.place, self.group) {
            (Place::Pod, Some(group)) => format!(
                "add {group} to the pod's `supplementalGroups`, and request /dev/kvm from a device \
                 plugin: a hostPath volume grants no access"
            ),
            (Place::Container, Some(group)) => {
                format!("start the container with `--device /dev/kvm --group-add {group}`")
            }
            (Place::Pod | Place::Container, None) => {
                "on the host, give the device to a group with mode 660".into()
            }
            (_, Some(1..)) => format!("run {join}"),
            // Without udev, as in WSL without systemd, the device stays root's.
            (place, _) => format!(
                "run `sudo groupadd -f kvm; sudo chgrp kvm /dev/kvm; sudo chmod 660 /dev/kvm`, \
                 then {join}{}",
                match place {
                    Place::Wsl =>
                        "; to keep that, put `systemd=true` under `[boot]` in /etc/wsl.conf",
                    _ => "",
                }
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_device_gets_the_advice_that_helps_in_that_place() {
        for (place, module, expected) in [
            (Place::Machine, None, "firmware"),
            (Place::Machine, Some("kvm_amd"), "`sudo modprobe kvm_amd`"),
            (Place::Wsl, None, "nestedVirtualization=true"),
            (Place::Wsl, Some("kvm_intel"), "`command = modprobe kvm_intel`"),
            (Place::Container, Some("kvm_intel"), "--device /dev/kvm"),
            (Place::Pod, Some("kvm_intel"), "device plugin"),
        ] {
            let advice = Surroundings { place, module, group: None }.without_device();
            assert!(advice.contains(expected), "{advice}");
            assert_eq!(advice.contains("firmware"), place == Place::Machine, "{advice}");
        }
    }

    #[test]
    fn joining_the_group_is_all_the_advice_only_where_that_is_enough() {
        for (place, group, start) in [
            (Place::Machine, Some(993), "run `sudo usermod"),
            (Place::Wsl, Some(993), "run `sudo usermod"),
            (Place::Wsl, None, "run `sudo groupadd"),
            (
                Place::Container,
                Some(993),
                "start the container with `--device /dev/kvm --group-add 993`",
            ),
            (Place::Pod, Some(993), "add 993 to the pod's"),
        ] {
            let advice = Surroundings { place, module: None, group }.without_access();
            assert!(advice.starts_with(start), "{advice}");
        }
    }
}
