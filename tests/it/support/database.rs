use std::cell::RefCell;
use std::path::Path;

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection};

use super::{RUNTIME, service, unique};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    MySql,
    Sqlite,
}

impl Engine {
    pub fn named(name: &str) -> Self {
        match name {
            "postgres" => Self::Postgres,
            "mysql" => Self::MySql,
            _ => Self::Sqlite,
        }
    }
}

enum Link {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

/// One session on a database that is the test's own.
pub struct Database {
    pub engine: Engine,
    pub url: String,
    link: RefCell<Link>,
}

impl Database {
    pub fn create(engine: Engine, folder: &Path) -> Self {
        let server = match engine {
            Engine::Postgres => service("KREPLAY_TEST_POSTGRES"),
            Engine::MySql => service("KREPLAY_TEST_MYSQL"),
            Engine::Sqlite => {
                let file = folder.join("business.db");
                std::fs::write(&file, "").unwrap();
                let database = Self::connect(engine, format!("sqlite://{}", file.display()));
                database.execute("PRAGMA journal_mode = WAL");
                return database;
            }
        };
        Self::create_at(engine, &server)
    }

    pub fn create_at(engine: Engine, server: &str) -> Self {
        let name = unique("test");
        Self::connect(engine, server.to_owned()).execute(&format!("CREATE DATABASE {name}"));
        Self::connect(engine, format!("{}/{name}", server.rsplit_once('/').unwrap().0))
    }

    pub fn connect(engine: Engine, url: String) -> Self {
        Self::try_connect(engine, url).unwrap()
    }

    pub fn try_connect(engine: Engine, url: String) -> sqlx::Result<Self> {
        let link = RUNTIME.block_on(async {
            match engine {
                Engine::Postgres => {
                    let options: sqlx::postgres::PgConnectOptions = url.parse()?;
                    PgConnection::connect_with(&options.extra_float_digits(None)).await.map(Link::Postgres)
                }
                Engine::MySql => MySqlConnection::connect(&url).await.map(Link::MySql),
                Engine::Sqlite => SqliteConnection::connect(&url).await.map(Link::Sqlite),
            }
        })?;
        Ok(Self { engine, url, link: RefCell::new(link) })
    }

    pub fn another_session(&self) -> Self {
        Self::connect(self.engine, self.url.clone())
    }

    /// Each row as its values joined by `|`.
    pub fn try_rows(&self, sql: &str) -> sqlx::Result<Vec<String>> {
        macro_rules! rows {
            ($connection:expr) => {
                RUNTIME.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all($connection))?.iter().map(|row| {
                    let cell = |index| row.get_unchecked::<Option<String>, _>(index).unwrap_or("NULL".into());
                    (0..row.len()).map(cell).collect::<Vec<_>>().join("|")
                })
            };
        }
        Ok(match &mut *self.link.borrow_mut() {
            Link::Postgres(connection) => rows!(connection).collect(),
            Link::MySql(connection) => rows!(connection).collect(),
            Link::Sqlite(connection) => rows!(connection).collect(),
        })
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).unwrap_or_else(|error| panic!("{sql:.300}: {error}"))
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.rows(sql);
    }

    pub fn count(&self, table: &str) -> usize {
        self.rows(&format!("SELECT count(*) FROM {table}"))[0].parse().unwrap()
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> &str {
        self.url.rsplit_once('@').unwrap().1.split('/').next().unwrap()
    }
}
