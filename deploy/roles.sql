-- A database, a role that loads and a role that reads. Run once as an administrator, with psql 15 or later.
\set ON_ERROR_STOP on
\getenv password POSTGRES_TALLYBOOK_PASSWORD

CREATE ROLE tallybook LOGIN PASSWORD :'password';
CREATE ROLE tallybook_reader;
GRANT tallybook TO CURRENT_USER;  -- on a managed service, the administrator is no superuser

-- Only a database's owner may rewrite its planner statistics, which an erasure needs.
CREATE DATABASE tallybook OWNER tallybook ENCODING 'UTF8' TEMPLATE template0;
REVOKE ALL ON DATABASE tallybook FROM PUBLIC;
GRANT CONNECT ON DATABASE tallybook TO tallybook_reader;

\connect tallybook
CREATE SCHEMA history AUTHORIZATION tallybook;
CREATE SCHEMA metadata AUTHORIZATION tallybook;
CREATE SCHEMA marts AUTHORIZATION tallybook;
GRANT USAGE ON SCHEMA history, marts, metadata TO tallybook_reader;
ALTER DEFAULT PRIVILEGES FOR ROLE tallybook IN SCHEMA history, marts, metadata GRANT SELECT ON TABLES TO tallybook_reader;
