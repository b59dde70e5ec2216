//! The init of a guest that is restored and then starts a program: it says that it waits, and runs
//! `/hello` from the disk once it is sent a line.

fn main() -> std::io::Result<()> {
    println!("hello from the guest's launcher");
    std::io::stdin().read_line(&mut String::new())?;
    std::process::Command::new("/hello").status().map(drop)
}
