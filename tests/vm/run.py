"""Tries the packages in build/package where users will: in minimal Debian 12 roots, and on a 256 MB machine.

It needs root, for chroot and to build a disk. The roots are made from Debian's mirror once, and kept in build/vm.
"""

import argparse
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile

HERE = pathlib.Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "e2e"))

from certificates import make_certificate  # noqa: E402
from harness import ROOT, Server, free_port  # noqa: E402

WORK = ROOT / "build/vm"
GUEST_PACKAGES = "linux-image-cloud-amd64 systemd-sysv udev adduser libssl3 logrotate python3 sbcl cl-hunchentoot"
GUEST_UNIT = """[Service]
ExecStart=/usr/bin/python3 -u /opt/check/guest.py {checks}
ExecStopPost=/bin/systemctl --force poweroff
StandardOutput=tty
TTYPath=/dev/ttyS0
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def debian_root(name, variant, packages=""):
    root = WORK / name
    if not root.exists():
        partial = root.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        include = [f"--include={packages}"] if packages else []
        run("mmdebstrap", "--quiet", f"--variant={variant}", *include, "bookworm", partial)
        partial.rename(root)
    return root


def inside(root):
    """The words that run a command in `root`, with /proc mounted where only that command sees it."""
    return ["unshare", f"--root={root}", "--mount-proc"]


def package(pattern):
    [path] = (ROOT / "build/package").glob(pattern)
    return path


def check_tarball(_):
    root = debian_root("essential", "essential")
    assert not list(root.glob("usr/lib/*/libssl*")) and not list(root.glob("usr/lib/*/libjemalloc*"))
    with tempfile.TemporaryDirectory(dir=root / "tmp") as name:
        folder = pathlib.Path(name)
        run("tar", "-C", folder, "--strip-components=1", "-xf", package("*.tar.gz"))
        shutil.copytree(ROOT / "examples/site", folder / "site")
        certificate, key = make_certificate(folder / "keys")
        paths = [folder / "headroom", folder / "site", certificate, key, folder / "state"]
        program, site, certificate, key, state = (f"/{pathlib.Path(path).relative_to(root)}" for path in paths)
        arguments = [site, "--cert", certificate, "--key", key, "--state-dir", state]
        server = Server(folder, arguments, program=program, memory="24M", wrapper=inside(root))
        try:
            server.await_ready()
            for _ in range(2):
                assert server.get("/", tls=True).body == (ROOT / "examples/site/index.html").read_bytes()
                peak = server.peak_bytes()
                server.restart()
        finally:
            server.kill()
    print(f"The tarball's binary served over TLS before and after a restart, in {peak // 1024} KiB.")


def make_later_version(deb, destination):
    with tempfile.TemporaryDirectory() as folder:
        tree = pathlib.Path(folder, "tree")
        run("dpkg-deb", "--raw-extract", deb, tree)
        control = tree / "DEBIAN/control"
        control.write_text(re.sub(r"^Version: .*", r"\g<0>+later", control.read_text(), flags=re.M))
        run("dpkg-deb", "-Zgzip", "--build", tree, destination, stdout=subprocess.DEVNULL)


def check_guest(options):
    root = debian_root("guest", "apt", GUEST_PACKAGES)
    payload = root / "opt/check"
    shutil.copytree(HERE, payload, dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/e2e/harness.py", payload)
    shutil.copy(package("*.deb"), payload / "first.deb")
    make_later_version(package("*.deb"), payload / "later.deb")
    if not (payload / "leak.core").exists():
        # Compiling Hunchentoot takes minutes on an emulated CPU.
        run(*inside(root), "sbcl", "--script", "/opt/check/leak.lisp", capture_output=True)
    (root / "etc/systemd/system/check.service").write_text(GUEST_UNIT.format(checks=" ".join(options.only)))
    disk = WORK / "disk.img"
    disk.unlink(missing_ok=True)
    run("/sbin/mkfs.ext4", "-q", "-d", root, disk, "2G", stdout=subprocess.DEVNULL)

    kernel_words = "root=/dev/vda rw console=ttyS0 quiet systemd.wants=check.service systemd.mask=getty.target"
    qemu = ["timeout", "--foreground", "30m", "qemu-system-x86_64", "-m", "256", "-nic", "none", "-no-reboot",
            "-display", "none", "-serial", "stdio", "-drive", f"file={disk},format=raw,if=virtio,cache=unsafe",
            "-kernel", max(root.glob("boot/vmlinuz-*")), "-initrd", max(root.glob("boot/initrd.img-*")),
            "-append", kernel_words]
    has_passed = False
    with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, errors="replace") as guest:
        for line in guest.stdout:
            print(line, end="", flush=True)
            has_passed |= "Every check passed." in line
    disk.unlink()
    assert has_passed, "the guest's checks failed"


def check_fresh_clone(_):
    """The README's commands, in a root that has only apt and git."""
    shutil.rmtree(WORK / "fresh", ignore_errors=True)
    root = debian_root("fresh", "minbase", "git")
    run("git", "clone", "--quiet", ROOT, root / "root/headroom")
    # What a booted machine has, except that packages must not start services on the host's network.
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
    (root / "usr/sbin/policy-rc.d").chmod(0o755)
    # The root shares the host's network, where the default port may be another program's.
    port = free_port()
    script = f"""mount -t devpts devpts /dev/pts; mount -t tmpfs tmpfs /dev/shm; mount -t sysfs -o ro sysfs /sys
        cd /root/headroom
        HEADROOM_LISTEN={port} ./dev run 2> >(tee /tmp/run.log >&2) &
        until grep -qs 'ready, with' /tmp/run.log; do kill -0 $!; sleep 1; done
        exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; grep '200 OK' <&3
        kill $!; wait $!
        ./dev test"""
    run(*inside(root), "env", "-i", "HOME=/root", "PATH=/usr/sbin:/usr/bin", "bash", "-ec", script)


def main():
    checks = {"tarball": check_tarball, "guest": check_guest, "fresh-clone": check_fresh_clone}
    parser = argparse.ArgumentParser(prog="./dev vm-test", description=__doc__)
    parser.add_argument("checks", nargs="*", default=["tarball", "guest"], help=f"any of {', '.join(checks)}")
    parser.add_argument("--only", nargs="+", default=[], help="run only these functions of guest.py")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(checks):
        parser.error(f"no such check: {', '.join(unknown)}")
    if os.geteuid() != 0:
        os.execvp("sudo", ["sudo", sys.executable, *sys.argv])
    WORK.mkdir(parents=True, exist_ok=True)
    for name in options.checks:
        checks[name](options)


if __name__ == "__main__":
    main()
