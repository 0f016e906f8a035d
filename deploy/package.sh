#!/bin/bash
# Makes build/package/*.deb and *.tar.gz from build/release, or from build/arm64 if given "arm64".
# Run it through ./dev package.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

bin=build/release/bin
architecture=$(dpkg --print-architecture)
emulator=()
strip="strip"
if [[ ${1:-} == arm64 ]]; then
  bin=build/arm64/bin
  architecture=arm64
  emulator=(build/arm64/qemu/usr/bin/qemu-aarch64 -L build/arm64/root)
  strip=aarch64-linux-gnu-strip
fi
out=build/package
version=$("${emulator[@]}" $bin/headroom --version | cut -d ' ' -f 2)
maintainer=$(git log -1 --format='%an <%ae>')
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH
# shellcheck disable=SC2016
mapfile -t libraries < <(sed -nE 's/.*\| `(.*)` \|$/\1/p' NOTICES.md)

put() { install -D -m 644 "$@"; }

put_program() {
  install -D "$1" "$2"
  $strip --remove-section=.comment "$2"
}

# The settings come from the binary's help, so the page cannot fall behind it.
man_page() {
  sed -e "s/@VERSION@/$version/" -e '/@SETTINGS@/,$d' deploy/headroom.1
  "${emulator[@]}" $bin/headroom --help-all | sed -nE '/^The daemon:/,$ {
    /^$/d; s/-/\\-/g; s/"/\\(dq/g
    s/^([^ ].*):$/.SS \1/; s/^If /.PP\n&/
    s/^  (([^ ]+ )*[^ ]+)  +(.*)/.TP\n.B \1\n\\\&\3/; p
  }'
  sed '1,/@SETTINGS@/d' deploy/headroom.1
}

put_documents() {
  put -t "$1" README.md NOTICES.md
  put -t "$1/docs" docs/*.md
  put -t "$1/docs/images" docs/images/*
  for library in "${libraries[@]}"; do
    put "/usr/share/doc/$library/copyright" "$1/licenses/$library"
  done
}

make_tarball() {
  local name=headroom-$version-linux-$architecture
  put_program $bin/headroom-standalone "$out/$name/headroom"
  put_documents "$out/$name"
  put -t "$out/$name" LICENSE deploy/headroom.toml deploy/systemd/* deploy/completion.bash
  put -t "$out/$name/licenses" /usr/share/common-licenses/{Apache-2.0,GPL-3}
  man_page >"$out/$name/headroom.1"
  tar -C $out --sort=name --owner=0 --group=0 --mtime="@$SOURCE_DATE_EPOCH" -czf "$out/$name.tar.gz" "$name"
  rm -r "${out:?}/$name"
}

make_deb() {
  local tree=$out/debian/headroom
  local doc=$tree/usr/share/doc/headroom
  put_program $bin/headroom $tree/usr/bin/headroom
  put -t $tree/etc/headroom deploy/headroom.toml
  put deploy/debian/logrotate $tree/etc/logrotate.d/headroom
  put -t $tree/lib/systemd/system deploy/systemd/*
  put -t $tree/usr/share/headroom/site examples/site/*
  put deploy/completion.bash $tree/usr/share/bash-completion/completions/headroom
  put deploy/debian/lintian-overrides $tree/usr/share/lintian/overrides/headroom
  man_page | gzip -9n | put /dev/stdin $tree/usr/share/man/man1/headroom.1.gz
  put_documents $doc
  put LICENSE $doc/copyright
  printf 'headroom (%s) stable; urgency=medium\n\n  * Built from commit %s.\n\n -- %s  %s\n' \
    "$version" "$(git rev-parse --short HEAD)" "$maintainer" "$(date -R -d "@$SOURCE_DATE_EPOCH")" |
    gzip -9n >$doc/changelog.gz

  local depends built_using
  printf 'Source: headroom\n' >$out/debian/control
  install -D -t $tree/DEBIAN deploy/debian/{postinst,prerm,postrm}
  if ((${#emulator[@]} > 0)); then
    # dpkg-shlibdeps knows only installed packages. These are the versions in Debian 12.
    depends='libc6 (>= 2.36), libssl3 (>= 3.0.0)'
  else
    depends=$(cd $out && dpkg-shlibdeps -O debian/headroom/usr/bin/headroom | sed 's/^shlibs:Depends=//')
  fi
  # shellcheck disable=SC2016
  built_using=$(dpkg-query -W -f '${source:Package} (= ${source:Version})\n' "${libraries[@]}" | grep -v '^openssl' |
    sort -u | paste -s -d ,)
  sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@MAINTAINER@/$maintainer/" \
    -e "s/@SIZE@/$(du -sk $tree | cut -f 1)/; s/@DEPENDS@/$depends/; s/@BUILT_USING@/${built_using//,/, }/" \
    deploy/debian/control >$tree/DEBIAN/control
  find $tree/etc -type f -printf '/etc/%P\n' | sort >$tree/DEBIAN/conffiles
  (cd $tree && find lib usr -type f | sort | xargs md5sum >DEBIAN/md5sums)
  # Unpacking gzip takes almost no memory, which matters on the machines that this is for.
  dpkg-deb --root-owner-group -Zgzip --build $tree $out >/dev/null
  rm -r $out/debian
}

rm -rf $out
make_tarball
make_deb
lintian --fail-on error,warning $out/*.deb
ls -sh1 $out/*
