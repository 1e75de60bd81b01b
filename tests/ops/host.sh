#!/bin/bash
# The first process of a throwaway host (host.rs). Nothing written from here on reaches the real one.
set -euo pipefail
scratch=$1

# Our copy of another test's mount would keep its daemon alive.
findmnt --raw --noheadings --types fuse.hdfs --output TARGET | xargs -r umount -cil || true

mount -t tmpfs tmpfs "$scratch/layers"
cd "$scratch/layers"
# These may be mounts of their own, which an overlay would hide.
cp /etc/{passwd,group,hosts,fuse.conf} .
for directory in /usr /etc /var/lib /var/log /var/cache; do
    mkdir -p "upper$directory" "work$directory"
    mount -t overlay overlay "$directory" \
        -o "lowerdir=$directory,upperdir=$PWD/upper$directory,workdir=$PWD/work$directory"
done
cp passwd group hosts fuse.conf /etc
rm -rf /etc/{hadoop,updatedb.conf,default/hadoop-fuse} /etc/dpkg/dpkg.cfg.d/*
: >/etc/fstab

mkdir dev
cp -a /dev/{null,zero,urandom,fuse,fd,stdin,stdout,stderr} dev
ln -s "$scratch/syslog" dev/log
mount --bind dev /dev
for directory in /run /mnt /var/tmp; do mount -t tmpfs tmpfs "$directory"; done
mkdir /mnt/hdfs

echo ready
read -r _
