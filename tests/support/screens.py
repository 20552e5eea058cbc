"""A screen that keeps what it was asked to show."""

from axfuse.runtime.display.scene import Screen


class Recorder(Screen):
    is_visible = True

    def show(self, scene):
        self.picture = scene.picture.copy()
        for text in scene.texts:
            text.draw(self.picture)
