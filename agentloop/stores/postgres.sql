-- PostgresStore's tables. This is one transaction, which several workers may attempt at once.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(1634496368);

DO $migrate$ BEGIN
CREATE TABLE IF NOT EXISTS agentloop_store (version integer NOT NULL, tickets bigint NOT NULL);
IF EXISTS (SELECT FROM agentloop_store WHERE version >= 1) THEN RETURN; END IF;
INSERT INTO agentloop_store VALUES (1, 0);

CREATE TABLE agentloop_sessions (session text COLLATE "C" PRIMARY KEY, status text NOT NULL);
CREATE INDEX ON agentloop_sessions (status, session);
CREATE TABLE agentloop_entries (
    session text COLLATE "C" REFERENCES agentloop_sessions ON DELETE CASCADE,
    position integer,
    entry text NOT NULL,
    PRIMARY KEY (session, position)
);
CREATE TABLE agentloop_snapshots (
    session text COLLATE "C" PRIMARY KEY REFERENCES agentloop_sessions ON DELETE CASCADE,
    position integer NOT NULL,
    snapshot text NOT NULL
);
CREATE TABLE agentloop_mail (
    session text COLLATE "C" REFERENCES agentloop_sessions ON DELETE CASCADE,
    name text COLLATE "C",
    text text NOT NULL,
    PRIMARY KEY (session, name)
);
-- A lease is named after a session or a claim.
CREATE TABLE agentloop_leases (
    name text COLLATE "C" PRIMARY KEY,
    holder text NOT NULL,
    renewed timestamptz NOT NULL,
    seconds float8 NOT NULL
);
CREATE TABLE agentloop_claims (
    name text COLLATE "C" REFERENCES agentloop_leases ON DELETE CASCADE,
    ticket bigint NOT NULL,
    writes boolean NOT NULL,
    key text COLLATE "C",
    partly integer,
    abandoned boolean NOT NULL DEFAULT FALSE,
    PRIMARY KEY (name, key, partly)
);
CREATE INDEX ON agentloop_claims (key, partly);

-- Nobody could renew a lease while the server was down, so each begins again when it starts.
CREATE FUNCTION agentloop_is_live(lease agentloop_leases) RETURNS boolean STABLE LANGUAGE sql AS $$
    SELECT greatest(lease.renewed, pg_postmaster_start_time())
        + lease.seconds * interval '1 second' > now()
$$;
CREATE FUNCTION agentloop_is_held(text) RETURNS boolean STABLE LANGUAGE plpgsql AS $$ BEGIN
    RETURN EXISTS (SELECT FROM agentloop_leases l WHERE name = $1 AND agentloop_is_live(l));
END $$;

-- Appends the lines if they begin at the end. Gives the length before, or NULL to a lost holder.
CREATE FUNCTION agentloop_append(target text, writer text, start integer, lines json, outcome text)
RETURNS integer LANGUAGE plpgsql AS $$ DECLARE size integer; BEGIN
    IF writer IS NOT NULL THEN
        UPDATE agentloop_leases SET renewed = now() WHERE name = target AND holder = writer;
        IF NOT FOUND THEN RETURN NULL; END IF;
    END IF;
    IF start = 0 AND json_array_length(lines) > 0 THEN
        INSERT INTO agentloop_sessions VALUES (target, 'running') ON CONFLICT DO NOTHING;
    END IF;
    PERFORM FROM agentloop_sessions WHERE session = target FOR NO KEY UPDATE;
    size := coalesce((
        SELECT position + 1 FROM agentloop_entries WHERE session = target
        ORDER BY position DESC LIMIT 1
    ), 0);
    IF size = start THEN
        INSERT INTO agentloop_entries SELECT target, start + number - 1, line
            FROM json_array_elements_text(lines) WITH ORDINALITY AS given (line, number);
        UPDATE agentloop_sessions SET status = outcome WHERE session = target AND status != outcome;
    END IF;
    RETURN size;
END $$;
END $migrate$;
