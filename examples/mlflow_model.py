"""What MLflow serves: a frame with the column user_id goes in, and each user's list comes out."""

import mlflow
import pandas as pd

import gcvqae


class Lists(mlflow.pyfunc.PythonModel):
    def load_context(self, context: mlflow.pyfunc.PythonModelContext) -> None:
        self.model = gcvqae.load(context.artifacts["file"])

    def predict(
        self, context: mlflow.pyfunc.PythonModelContext, model_input: pd.DataFrame, params: None = None
    ) -> pd.DataFrame:
        return self.model.recommend(model_input["user_id"]).to_pandas()


mlflow.models.set_model(Lists())
