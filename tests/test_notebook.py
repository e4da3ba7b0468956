import nbclient
import nbformat


def test_a_notebook_shows_one_bar_that_is_redrawn_and_then_cleared(data):
    code = "import fewlabel\nfewlabel.Classifier(init='none', steps=4)"
    code += f".fit({str(data / 'train')!r});"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    redrawn = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, cell, index):
            if message["msg_type"] == "update_display_data":
                redrawn.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, cell, index)

    Client(notebook).execute()
    left = str(notebook.cells[0].outputs)
    assert any("Learning the labels" in text and "left" in text for text in redrawn)
    assert "Estimated balanced accuracy" in left
    assert "━" not in left
    assert "Warning" not in left
