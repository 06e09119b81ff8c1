#!/bin/sh
# Boots one host of the lab (a test fleet in Linux namespaces): sets up its network and mounts, and execs its systemd.
# supervisor.py starts this in the host's folder and cgroups, and in a new network namespace. It has already mounted
# the host's disk on the folder "root".
# Usage: boot.sh NAME ADDRESS MAC
set -eu
name=$1 address=$2 mac=$3

if [ $$ != 1 ]; then
    # Process 1 is still the supervisor, whose network has the bridge.
    nsenter --target 1 --net ip link delete "$name" 2>/dev/null || true
    ip link add eth0 address "$mac" type veth peer name "$name" netns 1
    nsenter --target 1 --net ip link set "$name" master bridge0 up
    ip address add "$address/24" dev eth0
    ip link set eth0 up
    ip link set lo up

    exec unshare --pid --kill-child --mount --uts --ipc --cgroup sh "$0" "$@"
fi

# An overlay cannot be the upper layer of another, so Docker and containerd get plain folders for theirs.
for store in docker containerd; do
    mkdir -p "$store" "root/var/lib/$store"
    mount --bind "$store" "root/var/lib/$store"
done

# The kernel is the machine's: only the settings of this host's network may change.
mount -t proc proc root/proc
mount --bind root/proc/sys/net root/proc/sys/net
mount --rbind root/proc/sys root/proc/sys
mount -o remount,bind,ro root/proc/sys
[ ! -e root/proc/sysrq-trigger ] || mount -o bind,ro root/proc/sysrq-trigger root/proc/sysrq-trigger
mount -t sysfs -o ro sysfs root/sys
mount -t cgroup2 cgroup2 root/sys/fs/cgroup

cat /proc/sys/kernel/random/uuid >boot_id
mount -o bind,ro boot_id root/proc/sys/kernel/random/boot_id
echo "$name" >/proc/sys/kernel/hostname

mount -t tmpfs -o mode=755 tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
for device in null zero full random urandom tty; do
    cp -a "/dev/$device" root/dev/
done
mkdir root/dev/pts root/dev/shm
mount -t devpts -o newinstance,ptmxmode=0666,mode=620,gid=5 devpts root/dev/pts
ln -s pts/ptmx root/dev/ptmx
mount -t tmpfs tmpfs root/dev/shm

# Mount the stand-in cards' sysfs, if the supervisor has written one. Their device nodes act like /dev/null.
if [ -d sys ]; then
    mkdir sys/class/net root/dev/accel
    mount --bind root/sys/class/net sys/class/net
    for folder in class bus/pci module; do
        mount --rbind "sys/$folder" "root/sys/$folder"
    done
    for card in sys/class/accel/*; do
        mknod -m 666 "root/dev/accel/${card##*/}" c 1 3
    done
fi

cd root
pivot_root . mnt
export PATH=/usr/sbin:/usr/bin
umount --lazy /mnt
mount --make-rshared /
exec env -i container=lab /usr/bin/setpriv \
    --bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog,-audit_control,-audit_read /lib/systemd/systemd
