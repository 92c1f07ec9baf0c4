"""The history's schema. A released migration never changes: append a new one."""

MIGRATIONS = (
    """
    CREATE TABLE nights (
        id VARCHAR PRIMARY KEY, agent_id VARCHAR NOT NULL, status VARCHAR NOT NULL,
        started_at TIMESTAMP, ended_at TIMESTAMP, settings JSON, suite VARCHAR,
        first_spec VARCHAR, last_spec VARCHAR, spec_size INTEGER, flow_run_id VARCHAR, result JSON
    );
    CREATE TABLE iterations (
        agent_id VARCHAR, iteration INTEGER, night_id VARCHAR NOT NULL, made_at TIMESTAMP,
        decision VARCHAR NOT NULL, reason VARCHAR, edit JSON, diff VARCHAR, "commit" VARCHAR, fate VARCHAR,
        score DOUBLE, gain DOUBLE, odds DOUBLE, odds_needed DOUBLE, runs INTEGER, calls INTEGER, cost_usd DOUBLE,
        samples JSON, tested_on VARCHAR, flow_run_id VARCHAR,
        PRIMARY KEY (agent_id, iteration)
    );
    CREATE TABLE proposals (agent_id VARCHAR, night_id VARCHAR, iteration INTEGER, edit JSON);
    CREATE TABLE runs (
        agent_id VARCHAR, night_id VARCHAR, iteration INTEGER, key VARCHAR, made_at TIMESTAMP, spec VARCHAR,
        case_id VARCHAR, held_out BOOLEAN, repeat INTEGER, output VARCHAR, error VARCHAR,
        cost_usd DOUBLE, seconds DOUBLE, reusable BOOLEAN, details JSON
    );
    CREATE TABLE verdicts (
        agent_id VARCHAR, night_id VARCHAR, iteration INTEGER, run_key VARCHAR,
        assertion_id VARCHAR, passed BOOLEAN, reason VARCHAR
    );
    CREATE TABLE judgements (
        agent_id VARCHAR, night_id VARCHAR, iteration INTEGER, key VARCHAR, made_at TIMESTAMP,
        passed BOOLEAN, reason VARCHAR
    );
    CREATE TABLE calls (
        agent_id VARCHAR, night_id VARCHAR, iteration INTEGER, id VARCHAR, made_at TIMESTAMP,
        role VARCHAR, model VARCHAR, status VARCHAR, cost_usd DOUBLE, seconds DOUBLE,
        input_tokens BIGINT, output_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT
    );
    CREATE TABLE absorbed_journals (name VARCHAR);
    """,
    """
    ALTER TABLE iterations ADD COLUMN aims JSON DEFAULT '[]';
    ALTER TABLE iterations ADD COLUMN offered BOOLEAN DEFAULT false;
    CREATE TABLE grounds (agent_id VARCHAR, key VARCHAR, settings VARCHAR, lines JSON);
    CREATE TABLE episodes (
        id VARCHAR PRIMARY KEY, agent_id VARCHAR NOT NULL, made_at TIMESTAMP, task VARCHAR, decisions JSON,
        outcome VARCHAR, rating INTEGER, comment VARCHAR, shared BOOLEAN, "commit" VARCHAR,
        state VARCHAR NOT NULL, revision BIGINT NOT NULL
    );
    """,
    """
    ALTER TABLE iterations ADD COLUMN candidate VARCHAR;
    ALTER TABLE iterations ADD COLUMN "interval" JSON;
    ALTER TABLE iterations ADD COLUMN explored BOOLEAN DEFAULT false;
    ALTER TABLE runs ADD COLUMN prompt VARCHAR;
    ALTER TABLE verdicts ADD COLUMN statement VARCHAR;
    ALTER TABLE verdicts ADD COLUMN judged BOOLEAN;
    """,
    "ALTER TABLE episodes ADD COLUMN caller VARCHAR",
    "CREATE TABLE taken_rows (store VARCHAR PRIMARY KEY, last BIGINT)",
    """
    ALTER TABLE iterations ADD COLUMN mended JSON DEFAULT '[]';
    ALTER TABLE iterations ADD COLUMN broke JSON DEFAULT '[]';
    """,
    "ALTER TABLE verdicts ADD COLUMN score DOUBLE; ALTER TABLE judgements ADD COLUMN score DOUBLE",
    "ALTER TABLE iterations ADD COLUMN case_counts JSON",
    "ALTER TABLE nights ADD COLUMN error VARCHAR",
    """
    CREATE TABLE imported_bills (
        id VARCHAR PRIMARY KEY, agent_id VARCHAR, night_id VARCHAR, role VARCHAR,
        calls BIGINT, known_cost DOUBLE, unpriced BOOLEAN
    );
    CREATE VIEW bills AS
        SELECT agent_id, night_id, role, count(*) AS calls, coalesce(sum(cost_usd), 0) AS known_cost,
               bool_or(cost_usd IS NULL) AS unpriced FROM calls GROUP BY ALL
        UNION ALL SELECT * EXCLUDE id FROM imported_bills
    """,
)
