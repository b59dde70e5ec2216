//! What every contestant's guest runs: a line at once, and another for each that it is sent.

fn main() {
    println!("hello from the guest");
    std::io::stdin().lines().for_each(|_| println!("hello from the guest"));
}
