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
type -P time >/dev/null || unpack_packages time
if ! "$python" -c 'import pyspark, fastavro, grpc_tools' 2>/dev/null; then
  say "Installing the peers' Python libraries into $cache/peers"
  python3 -m venv "$cache/peers"
  "$python" -m pip install --quiet confluent-kafka 'psycopg[binary]' pymysql orjson aiohttp pyspark fastavro grpcio-tools
fi
spark_version=$("$python" -c 'import pyspark; print(pyspark.__version__)')
spark_jars=$cache/spark-$spark_version
fetch_jars "$spark_jars" "org.apache.spark:spark-sql-kafka-0-10_2.13:$spark_version" org.postgresql:postgresql:42.7.4
# Spark brings its own of these, in other versions.
rm -f "$spark_jars"/{scala-library,slf4j-api,lz4-java,hadoop-client}-*

# A stack that is already up stays up, with its topic.
export KREPLAY_STACK=$cache/bench KREPLAY_STACK_BUFFERS=1024M KREPLAY_STACK_SERVICES="kafka postgres mariadb"
work=$(mktemp -d -p "$cache")
clean_up() { jobs -p | xargs -r kill; rm -rf "$work"; }
if tests/stack env >/dev/null 2>&1; then trap clean_up EXIT; else trap 'clean_up; tests/stack down' EXIT; fi
variables=$(tests/stack up)
eval "$variables"
export KAFKA_BROKERS=$KREPLAY_TEST_KAFKA KREPLAY_STATE=sqlite://$work/state.db

# make_topic NAME COUNT [trickle]
make_topic() { [ -d "$KREPLAY_STACK/kafka/$1-0" ] || "$python" "$peers/incident.py" topic "$KAFKA_BROKERS" "$@"; }
make_topic pay-notify "$records"

# job_for TOPIC SINK_KEYS [MORE_TABLES] writes a job with no table, and prints its path.
job_for() {
  cat >"$work/job.toml" <<END
name = "bench"
source = { brokers = "$KAFKA_BROKERS", topic = "$1" }
window = { from = 2023-05-12T14:00:00+08:00, to = 2023-05-12T15:30:00+08:00 }
limit.rate = "unlimited"
sink = { $2 }
${3:-}
END
  echo "$work/job.toml"
}

# An HTTP server whose handler is empty, on $http_port.
start_nginx() {
  have nginx || unpack_packages nginx
  have wrk || unpack_packages wrk
  http_port=$((20000 + RANDOM % 12000))
  cat >"$work/nginx.conf" <<END
daemon off; master_process off; pid $work/nginx.pid; events {}
http {
  access_log off; keepalive_requests 100000000;
  client_body_temp_path $work; proxy_temp_path $work; fastcgi_temp_path $work; uwsgi_temp_path $work; scgi_temp_path $work;
  server { listen 127.0.0.1:$http_port; return 204; }
}
END
  nginx -e stderr -c "$work/nginx.conf" &
  sleep 1
}
