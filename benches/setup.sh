# shellcheck shell=bash disable=SC2034,SC2154
# Gets the benchmark ready: the release binary, the peers' libraries, a stack of its own, and the topic.

peers=$(realpath "${PEERS:-../shared/peers}")
[ -f "$peers/incident.py" ] || die "set PEERS to the directory of the peers' scripts"
records=${RECORDS:-1800000}
python=$cache/peers/bin/python
job=replay-jobs/pay-notify.toml
export PYTHONDONTWRITEBYTECODE=1 PYSPARK_PYTHON=$python

ensure_build_tools
ensure_servers
if [ -z "${KREPLAY:-}" ]; then cargo build --release --locked; fi
kreplay=${KREPLAY:-target/release/kreplay}
have kcat || unpack_packages kcat
type -P time >/dev/null || unpack_packages time
if ! "$python" -c 'import pyspark' 2>/dev/null; then
  say "Installing the peers' Python libraries into $cache/peers"
  python3 -m venv "$cache/peers"
  "$python" -m pip install --quiet confluent-kafka 'psycopg[binary]' pymysql orjson aiohttp pyspark
fi
spark_version=$("$python" -c 'import pyspark; print(pyspark.__version__)')
spark_jars=$cache/spark-$spark_version
fetch_jars "$spark_jars" "org.apache.spark:spark-sql-kafka-0-10_2.13:$spark_version" org.postgresql:postgresql:42.7.4
# Spark brings its own of these, in other versions.
rm -f "$spark_jars"/{scala-library,slf4j-api,lz4-java,hadoop-client}-*

# A stack that is already up stays up, with its topic.
export KREPLAY_STACK=$cache/bench KREPLAY_STACK_BUFFERS=1024M
work=$(mktemp -d -p "$cache")
if tests/stack env >/dev/null 2>&1; then trap 'rm -rf "$work"' EXIT; else trap 'rm -rf "$work"; tests/stack down' EXIT; fi
variables=$(tests/stack up)
eval "$variables"
export KAFKA_BROKERS=$KREPLAY_TEST_KAFKA KREPLAY_STATE=sqlite://$work/state.db

# make_topic NAME [trickle]
make_topic() {
  [ -d "$KREPLAY_STACK/kafka/$1-0" ] || "$python" "$peers/incident.py" topic "$KAFKA_BROKERS" "$1" "$records" "${@:2}"
}
make_topic pay-notify
