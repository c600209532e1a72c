"""An Iceberg REST catalog on loopback, with the routes of the OpenAPI specification that a writer needs.

pyiceberg's SQL catalog keeps its tables.
"""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from pyiceberg import exceptions
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import CommitTableRequest, Table

TOKEN = "made-up-catalog-token"
ROUTE = re.compile(r"/v1/main/namespaces(?:/([^/]+)(/tables)?(?:/([^/]+))?)?")
ERRORS = {
    exceptions.NoSuchTableError: (404, "NoSuchTableException"),
    exceptions.NoSuchNamespaceError: (404, "NoSuchNamespaceException"),
    exceptions.TableAlreadyExistsError: (409, "AlreadyExistsException"),
    exceptions.NamespaceAlreadyExistsError: (409, "AlreadyExistsException"),
    exceptions.CommitFailedException: (409, "CommitFailedException"),
    exceptions.UnauthorizedError: (401, "NotAuthorizedException"),
    exceptions.BadRequestError: (400, "BadRequestException"),
}


class RestCatalogServer:
    def __init__(self, folder, warehouse=None, storage=None):
        """`storage` has the properties for S3, which it hands out with each table."""
        self.storage, self.can_stage = storage or {}, True
        uri, warehouse = f"sqlite:///{folder}/rest.db", warehouse or f"file://{folder}/rest"
        self.catalog = SqlCatalog("main", uri=uri, warehouse=warehouse, **self.storage)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.rest, self.url = self, f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.catalog.close()

    def answer(self, method, path, body):
        """Return the body of the answer, or None for one with no content."""
        if path == "/v1/config":
            return {"defaults": {}, "overrides": {"prefix": "main"}}
        namespace, tables, name = (part and unquote(part) for part in ROUTE.fullmatch(path).groups())
        namespace = namespace and tuple(namespace.split("\x1f"))
        match method, bool(namespace), bool(tables), bool(name):
            case "GET", False, False, False:
                return {"namespaces": self.catalog.list_namespaces()}
            case "POST", False, False, False:
                self.catalog.create_namespace(tuple(json.loads(body)["namespace"]))
                return json.loads(body)
            case "GET", True, False, False:
                return {"namespace": namespace, "properties": self.catalog.load_namespace_properties(namespace)}
            case "GET", True, True, False:
                listed = self.catalog.list_tables(namespace)
                return {"identifiers": [{"namespace": namespace, "name": table[-1]} for table in listed]}
            case "POST", True, True, False:
                return self._create(namespace, CreateTableRequest(**{"location": None} | json.loads(body)))
            case "GET", True, True, True:
                return self._described(self.catalog.load_table((*namespace, name)))
            case "POST", True, True, True:
                request = CommitTableRequest.model_validate_json(body)
                table = Table((*namespace, name), None, None, None, self.catalog)
                return self._described(self.catalog.commit_table(table, request.requirements, request.updates))
            case "DELETE", True, True, True:
                return self.catalog.drop_table((*namespace, name))
        raise exceptions.BadRequestError(f"No route for {method} {path}")

    def _create(self, namespace, request):
        identifier = (*namespace, request.name)
        arguments = identifier, request.table_schema, request.location, request.partition_spec, request.write_order
        if not request.stage_create:
            return self._described(self.catalog.create_table(*arguments, request.properties))
        if not self.can_stage:
            raise exceptions.BadRequestError("Stage create is not supported")
        if self.catalog.table_exists(identifier):
            raise exceptions.TableAlreadyExistsError(request.name)
        staged = self.catalog.create_table_transaction(*arguments, request.properties)._table
        return self._described(staged) | {"metadata-location": None}

    def _described(self, table):
        metadata = json.loads(table.metadata.model_dump_json())
        return {"metadata-location": table.metadata_location, "metadata": metadata, "config": self.storage}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                raise exceptions.UnauthorizedError(f"Not valid: {self.headers['Authorization']}")
            answer = self.server.rest.answer(self.command, urlsplit(self.path).path, body)
            status = 204 if answer is None else 200
        except tuple(ERRORS) as error:
            status, kind = ERRORS[type(error)]
            answer = {"error": {"message": str(error), "type": kind, "code": status}}
        data = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass
