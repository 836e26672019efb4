# shellcheck shell=bash
# Finds or fetches what the tests need. Servers are unpacked from the distribution's packages into a cache, not
# installed: that needs no root, and leaves no system service behind.

# Outside the home directory, because PostgreSQL refuses to run as root and its user must reach these files.
cache=${KREPLAY_TEST_CACHE:-/var/tmp/kreplay-tests-$(id -u)}
unpacked=$cache/root
kafka_version=${KAFKA_VERSION:-4.4.0}
kafka_jars=$cache/kafka-$kafka_version

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null; }

mkdir -p "$cache"
[ -O "$cache" ] || die "$cache belongs to another user; set KREPLAY_TEST_CACHE to a directory of yours"

# Linking each test program as a whole would take minutes.
without_lto() { export CARGO_PROFILE_RELEASE_LTO=false; }

find_programs() {
  local folder
  for folder in /usr/sbin /usr/lib/postgresql/*/bin "$HOME/.cargo/bin" "$unpacked"/usr/{bin,sbin,share/maven/bin} \
    "$unpacked"/usr/lib/{postgresql,jvm}/*/bin; do
    if [ -d "$folder" ] && [[ :$PATH: != *:$folder:* ]]; then PATH=$PATH:$folder; fi
  done
  if [ -d "$unpacked" ]; then
    local triplet
    triplet=$(uname -m)-linux-gnu
    export LD_LIBRARY_PATH=$unpacked/usr/lib/$triplet:$unpacked/lib/$triplet${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  fi
}

unpack_packages() {
  have apt-get || die "install these and run again: $*"
  say "Fetching into $unpacked (nothing is installed): $*"
  local apt=$cache/apt package link
  mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$unpacked"
  local options=(-qq -o "Dir::State::lists=$apt/lists" -o "Dir::Cache=$apt" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
  apt-get "${options[@]}" update 2>"$apt/log" || die "apt-get update failed: $(cat "$apt/log")"
  apt-get "${options[@]}" install --yes --download-only --no-install-recommends "$@"
  for package in "$apt"/archives/*.deb; do dpkg-deb --extract "$package" "$unpacked" && rm "$package"; done
  # Java and Maven reach their settings through absolute links into /etc.
  find "$unpacked" -type l -lname '/*' ! -lname "$unpacked/*" | while read -r link; do
    if [ -e "$unpacked$(readlink "$link")" ]; then ln -sfn "$unpacked$(readlink "$link")" "$link"; fi
  done
  # A relative link may point at a package that the system already had.
  find "$unpacked" -xtype l ! -lname '/*' | while read -r link; do
    ln -sfn "$(realpath -m "$(dirname "${link#"$unpacked"}")/$(readlink "$link")")" "$link"
  done
  find_programs
}

ensure_build_tools() {
  local missing=() program as_root=()
  for program in g++ make cmake curl; do have "$program" || missing+=("$program"); done
  perl -MFindBin -e 1 2>/dev/null || missing+=(perl)
  [ -s /etc/ssl/certs/ca-certificates.crt ] || missing+=(ca-certificates)
  if [ ${#missing[@]} -gt 0 ]; then
    if [ "$(id -u)" != 0 ]; then
      have sudo || die "ask an administrator for: apt-get install ${missing[*]}"
      as_root=(sudo)
    fi
    say "Installing with apt-get: ${missing[*]}"
    "${as_root[@]}" apt-get -qq update
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends "${missing[@]}"
  fi
  if ! have cargo; then
    say "Installing Rust with rustup, into ~/.cargo"
    curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path
    find_programs
  fi
}

java_is_recent() { have java && [[ $(java -version 2>&1) =~ version\ \"([0-9]+) ]] && [ "${BASH_REMATCH[1]}" -ge 17 ]; }

# An unpacked Java has no trust store, which its package makes only when installed.
trust_system_certificates() {
  local store=$cache/cacerts certificate
  if [ ! -f "$store" ]; then
    mkdir -p "$cache/certificates"
    csplit -sz -f "$cache/certificates/" -n 4 /etc/ssl/certs/ca-certificates.crt '/-BEGIN CERTIFICATE-/' '{*}'
    for certificate in "$cache"/certificates/*; do
      keytool -importcert -noprompt -storetype JKS -keystore "$store.part" -storepass changeit -alias "$certificate" \
        -file "$certificate" >/dev/null 2>&1 || true
    done
    mv "$store.part" "$store"
  fi
  export MAVEN_OPTS="${MAVEN_OPTS:-} -Djavax.net.ssl.trustStore=$store -Djavax.net.ssl.trustStorePassword=changeit"
}

# fetch_jars FOLDER GROUP:ARTIFACT:VERSION...
fetch_jars() {
  local folder=$1 coordinates group artifact version
  shift
  [ -d "$folder" ] && return
  say "Fetching from Maven into $folder: $*"
  if [[ $(command -v java) = "$unpacked"/* ]]; then trust_system_certificates; fi
  {
    echo '<project><modelVersion>4.0.0</modelVersion><groupId>t</groupId><artifactId>t</artifactId><version>0</version><dependencies>'
    for coordinates in "$@"; do
      IFS=: read -r group artifact version <<<"$coordinates"
      echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
    done
    echo '</dependencies></project>'
  } >"$folder.pom"
  mvn --batch-mode --quiet -f "$folder.pom" dependency:copy-dependencies -DoutputDirectory="$folder.part" >&2
  mv "$folder.part" "$folder"
}

ensure_servers() {
  local missing=()
  have python3 || missing+=(python3)
  have openssl || missing+=(openssl)
  have kcat || missing+=(kcat)
  have prometheus || missing+=(prometheus)
  have initdb || missing+=(postgresql)
  have mariadbd && have mariadb-install-db || missing+=(mariadb-server)
  # The default Java of Ubuntu 22.04 is too old for Kafka.
  have java || missing+=("$(grep -qs jammy /etc/os-release && echo openjdk-17 || echo default)-jre-headless")
  have mvn || [ -d "$kafka_jars" ] || missing+=(maven)
  if [ ${#missing[@]} -gt 0 ]; then unpack_packages "${missing[@]}"; fi
  java_is_recent || die "Kafka needs Java 17 or later; put one first on PATH"
  fetch_jars "$kafka_jars" "org.apache.kafka:kafka_2.13:$kafka_version" "org.apache.kafka:kafka-tools:$kafka_version" \
    org.slf4j:slf4j-simple:1.7.36
  # Kafka 3 brings a logger that would win over that one, and stay silent.
  rm -f "$kafka_jars"/slf4j-reload4j-*
}

find_programs
