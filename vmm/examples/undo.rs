//! Takes a checkpoint, forks the VM, lets the original wreck its share, and rolls that back.
//!
//! ```sh
//! cargo run -p clawk-vmm --example undo
//! ```

use std::error::Error;
use std::fs;

use clawk_vmm::undo::{self, Journal};
use clawk_vmm::{Cache, Share, Vm};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    fs::create_dir(path("work"))?;
    fs::create_dir(path("copy"))?;
    fs::write(path("work/notes"), "precious\n")?;

    let image = Cache::from_env()?.image(&Default::default())?;
    let share = Share::new(path("work"), "/src");
    let journal = Journal::new(path("journal"), 1 << 30);
    let builder = || Vm::builder().prepared_image(image.clone());
    let original = || builder().mount(share.clone()).disk(path("disk")).journal(journal.clone());
    let sh = |vm: &Vm, script| {
        let output = vm.command("sh").args(["-c", script]).output();
        output.map(|output| print!("{}", String::from_utf8_lossy(&output.stdout)))
    };

    let vm = original().boot()?;
    sh(&vm, "echo installed >~/tool; echo in memory >/dev/shm/state")?;
    let checkpoint = vm.checkpoint()?;
    vm.fork(path("clone.disk"), path("clone.snapshot"), || share.copy_to(&path("copy")))?;
    sh(&vm, "rm /src/notes ~/tool")?;
    vm.shutdown();

    let clone = builder().share(path("copy"), "/src").disk(path("clone.disk"));
    println!("The clone:");
    sh(&clone.resume_from(path("clone.snapshot")).boot()?, "cat /src/notes ~/tool /dev/shm/state")?;

    journal.checkpoint()?;
    undo::history(&journal, &share.host_folders()?, checkpoint)?.roll_back(true)?;
    undo::roll_back_disk(&journal, &image, &path("disk"), checkpoint)?;
    println!("The original, rolled back:");
    Ok(sh(&original().boot()?, "cat /src/notes ~/tool")?)
}
