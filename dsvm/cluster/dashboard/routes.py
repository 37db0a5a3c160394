"""Adds /dsvm to a running scheduler."""

from distributed import Scheduler
from jinja2 import PackageLoader
from tornado import web

from dsvm import dask_internals as internals
from dsvm.cluster.dashboard import page
from dsvm.cluster.dashboard.audience import Audience
from dsvm.cluster.dashboard.board import Board
from dsvm.display.markup import environment


def add_page(scheduler: Scheduler, board: Board, audience: Audience) -> None:
    menu, prefix = internals.add_to_menu(scheduler, "dsvm"), internals.dashboard_prefix(scheduler)
    templates = environment(PackageLoader(__package__), internals.page_frames())

    class Page(web.RequestHandler):
        async def get(self) -> None:
            if not self.request.path.startswith(prefix):  # a client's link never has it
                return self.redirect(f"{prefix}{self.request.uri}")
            name = "page.html"
            if self.get_argument("bare", ""):
                name = "fits.html"
                await audience.hold()
            content = page.content(scheduler, board, self.get_argument("fit", ""))
            self.set_header("Cache-Control", "no-store")
            self.write(templates.get_template(name).render(menu | content, closed=audience.closing))

    # Under any --dashboard-prefix. Dask's routes come first.
    internals.add_routes(scheduler, web.Application([(r"(?:/.*)?/dsvm", Page)]))
