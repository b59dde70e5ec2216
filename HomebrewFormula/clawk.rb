# The repository is its own tap: see docs/install.md. There is no release yet, so the formula
# builds the newest commit of the tap that it is in.
class Clawk < Formula
  desc "Disposable Linux VMs for coding agents"
  license "Apache-2.0"
  head "file://#{File.expand_path("..", __dir__)}", using: :git, branch: "main"

  # Homebrew's `rust` has no Linux target, which the guest's init needs.
  depends_on "rustup" => :build
  depends_on arch: :arm64
  depends_on macos: :sequoia

  def install
    ENV["RUSTUP_HOME"] = buildpath/".rustup"
    ENV.prepend_path "PATH", Formula["rustup"].opt_bin
    system "rustup", "toolchain", "install", "stable", "--no-self-update",
           "--profile", "minimal", "--target", "aarch64-unknown-linux-musl"
    system "rustup", "default", "stable"
    system "cargo", "install", *std_cargo_args(path: "cli")
    system "/usr/bin/codesign", "--force", "--sign", "-",
           "--entitlements", "packaging/clawk.entitlements", bin/"clawk"

    generate_completions_from_executable(bin/"clawk", "completions")
    system bin/"clawk", "man", man1
    doc.install Dir["docs/*.md"]
  end

  def caveats
    <<~EOS
      clawk's macOS backend is compiled and unit-tested, but has not been run on a Mac.
      `clawk doctor --fix` fetches a kernel and makes the default image.
    EOS
  end

  test do
    assert_match "com.apple.security.hypervisor",
                 shell_output("/usr/bin/codesign --display --entitlements - #{bin}/clawk 2>&1")
    ENV["CLAWK_HOME"] = testpath/"home"
    assert_empty JSON.parse(shell_output("#{bin}/clawk list --json"))["sandboxes"]
  end
end
